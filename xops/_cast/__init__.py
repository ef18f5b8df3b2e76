"""Casts and quantization."""
