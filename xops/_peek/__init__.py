"""Labelled look-up: `peek` and `Tensor`."""

from xops._peek.tensor import Tensor, peek

__all__ = ["Tensor", "peek"]
