"""Other platforms' Pythons, each set up in a folder of an x86-64 Linux machine."""
