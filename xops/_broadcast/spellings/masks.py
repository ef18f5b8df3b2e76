"""``x[mask]``. Its length depends on values, so it stays the whole of `x`, with the mask beside it.

That serves wherever the length does not show: in elementwise work, in assignment through the same mask,
and in a reduction of all of it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from xops._broadcast.refusals import NotTraceable
from xops._broadcast.spellings.basics import Given, array, call, current, dtype_of
from xops._broadcast.stand_in import OPERATOR_METHODS, Traced, holds_stand_in, spellings
from xops._broadcast.steps import Step
from xops._cast.straight_through import is_differentiated
from xops._ir import symbols


def _refusal() -> NotTraceable:
    return NotTraceable(
        "this use of x[mask], whose shape depends on values,",
        "use where(mask, a, b), or assign it to y[mask] with the same mask",
    )


class Selected:
    """The elements of `values` where `mask` is true. The mask has their rank, and ends in `tail` new axes."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, values: Traced, mask: Traced, tail: int) -> None:
        self.values, self.mask, self.tail = values, mask, tail

    @property
    def refusal(self) -> NotTraceable:
        return _refusal()

    @property
    def dtype(self) -> object:
        return self.values.dtype

    def laid_over(self, other: Given) -> Given:
        """`other` as an operand beside `values`."""
        if type(other) is not Selected:
            other = array(other) if holds_stand_in(other) else other
            if (other.ndim if hasattr(other, "ndim") else np.ndim(other)) > self.tail:
                raise _refusal()
            return other
        is_alike = other.tail == self.tail and symbols.same_shape(other.values._shape, self.values._shape)
        if not is_alike or not _are_same(other.mask._step, self.mask._step):
            raise _refusal()
        return other.values

    def __getattr__(self, name: str) -> Any:
        if (method := spellings().method_of(self, name)) is None:
            raise _refusal()
        return method

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **kwargs: object) -> object:
        return spellings().ufunc_call(ufunc, method, inputs, kwargs)

    def __array_function__(self, function: object, types: object, args: object, kwargs: object) -> object:
        return spellings().numpy_call(function, args, kwargs)

    @classmethod
    def __torch_function__(
        cls, function: object, types: object, args: object = (), kwargs: Any = None
    ) -> Any:
        return spellings().torch_call(function, args, kwargs or {})

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise _refusal()

    __bool__ = __len__ = __getitem__ = __setitem__ = __array__ = _refuse


def selected(x: Traced, mask: Traced, tail: int) -> Selected:
    # Elements outside the mask become ones. An infinite slope at one of them would make the gradient NaN.
    is_guarded = dtype_of(x).is_float and is_differentiated(x)
    return Selected(
        call("where", mask, x, 1) if is_guarded else x._trace.converted(x, dtype_of(x), True), mask, tail
    )


def elementwise(function: Callable[..., Traced], args: Sequence[Given], kwargs: dict[str, Given]) -> Selected:
    first = next(x for x in (*args, *kwargs.values()) if type(x) is Selected)
    values = function(*map(first.laid_over, args), **{name: first.laid_over(x) for name, x in kwargs.items()})
    return Selected(values, first.mask, first.tail)


def _are_same(a: Step, b: Step) -> bool:
    """Whether two steps give the same values, as ``x > 3`` does each time that it is written."""
    if a is b:
        return True
    if a.slot is not None and b.slot is not None:
        first, second = current().operands[a.slot], current().operands[b.slot]
        return type(first) is type(second) and isinstance(first, int | float) and first == second
    is_alike = a.operation is not None and a.operation == b.operation and a.dtype is b.dtype
    return is_alike and len(a.args) == len(b.args) and all(map(_are_same, a.args, b.args))


def _operator(method: Callable[..., Traced]) -> Callable[..., Selected]:
    return lambda *args: elementwise(method, args, {})


for _name, _method in OPERATOR_METHODS.items():
    setattr(Selected, _name, _operator(_method))
