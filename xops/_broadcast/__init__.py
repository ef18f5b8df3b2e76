"""Tracing of elementwise functions, so that they run as one pass."""
