"""DataArrays, masked arrays and whatever else NumPy reads: taken apart for an op, and put together again."""
