"""The functions and methods of NumPy, torch and the array API, as operations on stand-ins. See `table`."""
