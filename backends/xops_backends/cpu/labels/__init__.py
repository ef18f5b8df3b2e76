"""The kernels of peek's index: `filling` a cuckoo table, `finding` strings in one, and their `calls`."""
