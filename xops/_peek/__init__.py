"""Labelled look-up: `peek` and `Tensor`."""

from xops._peek.api import peek
from xops._peek.tensor import Tensor

__all__ = ["Tensor", "peek"]
