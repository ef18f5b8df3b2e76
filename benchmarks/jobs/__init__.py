"""Whole jobs of imaging, time series and scatters, beside the libraries of those fields."""
