"""How torch computes, where that is more than a matter of dtypes."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Container, Sequence

import array_api_compat.torch
import torch

from xops._ir import element_rules, graph
from xops._ir.conversions import constant
from xops._ir.dtypes import DType, float16, float32
from xops._ir.element import element, flat
from xops._ir.functions import ARITHMETIC, FUNCTIONS, OPERATORS, detached, where
from xops._ir.graph import Node, Shape
from xops._ir.namespace import Namespace, Value
from xops._ir.promotion import SIMPLE_EXPONENTS, Operand, by_numpy, computed
from xops._runtime.dialects import Answer, Dialect, Outcome, Spelling, spelled
from xops._runtime.typing import HasDType
from xops_backends.libraries.torch.private import unseen_by_tracers

_OWN_NAMES = {"equal": "eq", "bitwise_invert": "bitwise_not"}


class TorchDialect(Dialect):
    methods = "Tensor"
    views_elements = True
    types_numpy_scalars = False
    compares_exactly = False
    records_gradients = staticmethod(torch.is_grad_enabled)

    def __init__(self, is_cuda: bool, autocasts: bool) -> None:
        super().__init__(array_api_compat.torch)
        self._is_cuda = is_cuda
        self._sample_device = "cuda" if autocasts else "cpu"  # only autocast makes dtypes differ by device

    def size(self, shape: Shape) -> Callable[..., torch.Size | int]:
        return lambda dim=None: torch.Size(shape) if dim is None else shape[dim]

    def function(self, name: str) -> Callable[..., HasDType]:
        return getattr(torch, _OWN_NAMES.get(name, name))

    def outcome(
        self, spelling: Callable[..., HasDType], operands: Sequence[Operand | None]
    ) -> Outcome | None:
        if isinstance(spelling, Spelling) and spelling.form == "own":
            name = spelling.name
            return super().outcome(lambda xp, *args: self.function(name)(*args), operands)
        return super().outcome(spelling, operands)

    def ask(self, question: Callable[..., Answer], operands: Sequence[Operand | None]) -> Answer:
        with unseen_by_tracers():
            return super().ask(question, operands)

    def _sample(self, node: Node) -> torch.Tensor:
        return torch.ones(
            (0,) if node.shape else (), dtype=self.native(node.dtype), device=self._sample_device
        )

    def _narrows_through_float32(self, dtype: DType) -> bool:
        return True

    def _simple_exponents(self, dtype: DType) -> Container[float]:
        return (2, 3, 4) if dtype is float16 and not self._is_cuda else SIMPLE_EXPONENTS

    def _arithmetic(self, spelling: Spelling, operands: Sequence[Operand], dtype: DType) -> Node:
        name = spelling.function.name
        if len(operands) == 1:
            return super()._arithmetic(spelling, operands, dtype)
        a, b = operands
        if spelling.form == "operator" and a.number is not None and name in ("multiply", "divide"):
            # A tensor's reflected operators: ``2 * x`` is ``x * 2``, and ``2 / x`` is ``x.reciprocal() * 2``.
            factor = self._reciprocal(b, dtype) if name == "divide" else b
            return self._arithmetic(spelled("multiply", "operator"), [factor, a], dtype)
        if self._is_cuda and name == "divide" and b.number is not None:
            factor = self._reciprocal(b, float32 if dtype.is_small_float else dtype)
            return self._arithmetic(
                spelled("multiply", "operator"), [a, factor._replace(number=b.number)], dtype
            )
        if dtype.is_small_float and any(wide := self._kept_in_float32(name, a, b)):
            args = [x if kept else Operand(self._promoted([x], dtype)[0]) for x, kept in zip(operands, wide)]
            return computed(spelling.function, self._promoted(args, float32), dtype)
        if dtype.is_small_float and name == "floor_divide":
            return _floor_divide_in_small_steps(*self._promoted(operands, dtype))
        if dtype.kind == "i" and name == "pow" and b.number is None:
            return graph.apply(_signed_power, dtype, *self._promoted(operands, dtype), options=(dtype,))
        result = super()._arithmetic(spelling, operands, dtype)
        if dtype.is_float and name == "remainder":  # a zero has the sign of the dividend
            signed = computed(FUNCTIONS["copysign"], [result, *self._promoted([a], dtype)], dtype)
            subtract = FUNCTIONS["subtract"]  # of a zero, which keeps that sign and has the result's slope
            nothing = computed(subtract, [detached(result), result], dtype)
            signed = computed(subtract, [detached(signed), nothing], dtype)
            return where(by_numpy(FUNCTIONS["logical_not"], [Operand(result)]), signed, result)
        return result

    def _reciprocal(self, x: Operand, dtype: DType) -> Operand:
        return Operand(computed(FUNCTIONS["reciprocal"], self._promoted([x], dtype), dtype))

    def _kept_in_float32(self, name: str, a: Operand, b: Operand) -> tuple[bool, bool]:
        """Which of two operands are not rounded to a small float first: ``x / 65536`` is not ``x / inf``."""
        scaling = name in ("multiply", "divide", "floor_divide")
        if not self._is_cuda:
            return False, scaling and math.prod(b.node.shape) == 1
        widens = scaling or name in ("add", "subtract")
        return widens and a.number is not None, widens and b.number is not None


def _floor_divide_in_small_steps(a: Node, b: Node) -> Node:
    """Python's algorithm, in which torch rounds every step to the small float."""

    def step(name: str, *args: Node | float) -> Node:
        nodes = [x if isinstance(x, Node) else constant(x, a.dtype) for x in args]
        return by_numpy(FUNCTIONS[name], list(map(Operand, nodes)))

    rest, ratio = step("fmod", a, b), step("divide", a, b)
    wrong_sign = step("logical_and", rest, step("not_equal", step("less", b, 0), step("less", rest, 0)))
    nearly = step("divide", step("subtract", a, rest), b)
    nearly = step("where", wrong_sign, step("subtract", nearly, 1), nearly)
    floor = step("floor", nearly)
    floor = step("where", step("greater", step("subtract", nearly, floor), 0.5), step("add", floor, 1), floor)
    return step("where", b, step("where", nearly, floor, step("copysign", nearly, ratio)), ratio)


@element(flat)
def _signed_power(xp: Namespace, x: Value, exponent: Value, dtype: DType) -> Value:
    """An integer to a negative power is truncated: it is 0, unless the integer is 1 or -1."""
    negative = exponent < 0
    power = element_rules.pow(xp, x, xp.where(negative, exponent & 1, exponent), dtype)
    return xp.where(negative & (x != 1) & (x != -1), xp.constant(0, dtype), power)


@functools.cache
def dialect_for(is_cuda: bool, autocasts: bool, default_dtype: torch.dtype) -> TorchDialect:
    """One for each state of torch, since a trace remembers a dialect's answers."""
    return TorchDialect(is_cuda, autocasts)


def operator_of(function: object) -> str | None:
    """The operator, such as "add" or "iadd", for which torch hands `__torch_function__` this `function`."""
    return _operators().get(function)


@functools.cache
def _operators() -> dict[object, str]:
    """They differ by version, so each operator is tried."""

    class Probe:
        @classmethod
        def __torch_function__(cls, function: object, *details: object, **named: object) -> object:
            return function

    symbols = [symbol for symbol, function in OPERATORS.items() if function.arity == 2]
    symbols += [f"i{symbol}" for symbol in ARITHMETIC]
    with unseen_by_tracers():
        return {getattr(operator, f"__{symbol}__")(torch.empty(0), Probe()): symbol for symbol in symbols}
