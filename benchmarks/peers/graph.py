"""A stand-in for an array, for the peers that are given a graph."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Node:
    """A tensor of `peer`'s graph. Its operators call `peer.arithmetic` with ONNX's name for them."""

    peer: Any
    key: Any

    def __add__(self, other):
        return self.peer.arithmetic("Add", self, other)

    def __sub__(self, other):
        return self.peer.arithmetic("Sub", self, other)

    def __mul__(self, other):
        return self.peer.arithmetic("Mul", self, other)

    @property
    def T(self):
        return self.peer.transpose(self, (1, 0))
