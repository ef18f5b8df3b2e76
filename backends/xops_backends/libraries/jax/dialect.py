"""How JAX computes: with weak types, and in 32 bits unless 64 are enabled."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Sequence

import jax

from xops._ir import cast_rules, dtypes
from xops._ir.conversions import convert
from xops._ir.dtypes import DType
from xops._ir.graph import Node
from xops._ir.promotion import Operand
from xops._runtime.dialects import Answer, Dialect, Weak


class JaxDialect(Dialect):
    compares_exactly = False

    def __init__(self, has_x64: bool) -> None:
        super().__init__(jax.numpy)
        self._has_x64 = has_x64

    def held(self, result: Node) -> Node:
        """As JAX's own results are, unless 64 bits are enabled. An integer that does not fit raises."""
        dtype = result.dtype
        if self._has_x64 or dtype.bits != 64 or dtype.kind == "c":
            return result
        if dtype.is_float:
            return convert(result, dtypes.float32)
        narrow = self.canonical(dtype)
        was_widened = (
            result.element is cast_rules.convert
            and result.args[0].dtype.is_integer
            and result.args[0].dtype.max <= narrow.max
        )
        return convert(result, narrow, overflow=None if was_widened else "raise")

    def canonical(self, dtype: DType) -> DType:
        return dtypes.resolve(jax.dtypes.canonicalize_dtype(dtype.numpy))

    def ask(self, question: Callable[..., Answer], operands: Sequence[Operand | None]) -> Answer:
        """On abstract arrays, since JAX would compile each operation on real ones."""
        answers = []

        def traced(arrays: Sequence[jax.Array | None]) -> None:
            answers.append(question(*[x and x.number if y is None else y for x, y in zip(operands, arrays)]))

        jax.eval_shape(traced, [self._sample(x.node) if x and x.number is None else None for x in operands])
        return answers[0]

    def _sample(self, node: Node) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(
            node.shape, self.canonical(node.dtype).numpy, weak_type=type(node) is Weak
        )

    def _kind_of(self, result: jax.Array) -> type[Node]:
        return Weak if result.weak_type else Node

    def _simple_exponents(self, dtype: DType) -> Container[float]:
        return (2, 3, 4, -1, -2)


dialect_for = functools.cache(JaxDialect)
