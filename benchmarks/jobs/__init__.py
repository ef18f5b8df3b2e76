"""Whole jobs of imaging and time series that are pools, beside the libraries of those fields."""
