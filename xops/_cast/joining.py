"""`QArray.concat`. It never rounds a code again, so the result has as many scales as its parts need."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from xops._cast.definitions import TO_FLOAT32
from xops._cast.qarray import QArray, operands_of, spare_codes, unflattened
from xops._cast.qtype import are_same, assembled, numbers_of
from xops._cast.quantized import Form, Numbers, Quantized
from xops._cast.scales import narrowed, zero_point_rule
from xops._ir import arguments, dtypes, formats, graph, movement, symbols
from xops._ir.conversions import convert
from xops._ir.dtypes import float32
from xops._ir.graph import Node, Shape
from xops._runtime.definitions import Op
from xops._runtime.dispatch import run
from xops._runtime.naming import naming
from xops._runtime.operands import shape_of
from xops._runtime.public import public

_MOST_PARTS = 8  # in one plan, since its time to compile grows with them


@public()
def joined(qs: Sequence[QArray], axis: object) -> QArray:
    with naming(_Join.name):
        axis = _checked_axis(qs, axis)
    while len(qs) > _MOST_PARTS:
        qs = [joined(qs[first : first + _MOST_PARTS], axis) for first in range(0, len(qs), _MOST_PARTS)]
    form, shared = _joined_type(qs, axis)
    op = _Join.of(tuple([q._qtype._form for q in qs]), tuple(map(spare_codes, qs)), axis, form, (*shared,))
    data, *found = run(op, [x for q in qs for x in operands_of(q)])
    numbers = [shared[name] if name in shared else found.pop(0) for name in form.numbers]
    length, real = qs[0]._length, None
    if length is not None and axis == qs[0].ndim - 1:
        length = sum([q.shape[-1] for q in qs])
    if any(q._real is not None for q in qs):
        real = run(_JoinValues.of(axis), [run(TO_FLOAT32, (q,)) for q in qs])
    return unflattened(data, assembled(form, *numbers), length, real)


def _checked_axis(qs: Sequence[QArray], given: object) -> int:
    if not isinstance(qs, list | tuple) or any(type(q) is not QArray for q in qs):
        found = [type(q).__name__ for q in qs] if isinstance(qs, list | tuple) else type(qs).__name__
        raise TypeError(f"qs must be a list or tuple of QArrays, not {found}")
    if not qs:
        raise ValueError("qs is empty")
    shape, form = qs[0].shape, qs[0]._qtype._form
    axis = arguments.axis(given, len(shape))
    for q in qs[1:]:
        own, other = q.shape, q._qtype._form
        if len(own) != len(shape) or movement.with_size(own, axis) != movement.with_size(shape, axis):
            raise ValueError(f"shapes {shape} and {own} differ off axis {axis}")
        for field in ("storage", "nodata", "has_offset"):
            if getattr(form, field) != getattr(other, field):
                what = field.removeprefix("has_")
                raise ValueError(f"{qs[0].qtype!r} and {q.qtype!r} differ in {what}; cast one of them first")
    return axis


def _joined_type(qs: Sequence[QArray], axis: int) -> tuple[Form, dict[str, object]]:
    """The result's form, and by name those of its numbers that it shares with all the parts."""
    forms, rank = [q._qtype._form for q in qs], qs[0].ndim
    form, grids = forms[0], [own.grid(rank) for own in dict.fromkeys(forms)]
    first, *others = [dict(zip(own.numbers, numbers_of(q._qtype))) for own, q in zip(forms, qs)]
    is_one_grid = all(grid == grids[0] for grid in grids)
    shared = {
        name: x
        for name, x in first.items()
        if (not shape_of(x) or (is_one_grid and axis not in grids[0]))
        and all(are_same(x, numbers.get(name)) for numbers in others)
    }
    kinds_differ = len({(own.scale_dtype, own.has_tensor_scale) for own in forms}) > 1
    if kinds_differ or (
        form.has_tensor_scale and "tensor_scale" not in shared
    ):  # only float32 holds them all
        form = form._replace(scale_dtype="float32", has_tensor_scale=False)
        shared = {name: x for name, x in shared.items() if "scale" not in name}
    elif len(shared) == len(first):
        return form, shared
    grid = {a: math.gcd(*[own.get(a, 0) for own in grids]) for a in sorted({axis}.union(*grids))}
    grid[axis] = grid[axis] or 1
    for q in qs[:-1]:
        if q.shape[axis] % grid[axis]:  # a short block may only come last
            grid[axis] = math.gcd(grid[axis], q.shape[axis])
    shared = {name: x for name, x in shared.items() if name != "scale" and not shape_of(x)}
    return form if grid == grids[0] else form.with_grid(grid, rank), shared


class _Join(Op):
    """Takes each part's data and numbers. Gives the result's, except those that are `shared`."""

    name = "QArray.concat"
    forms: tuple[Form, ...]
    spares: tuple[int, ...]
    axis: int
    form: Form
    shared: tuple[str, ...]

    sizes = ("spares",)

    def define(self, *operands: Node) -> tuple[Node, ...]:
        rest, datas, parts = iter(operands), [], []
        for form, spare in zip(self.forms, self.spares):
            data, *numbers = itertools.islice(rest, 1 + len(form.numbers))
            datas.append(formats.same_bits(data, operands[0].dtype))
            parts.append(Quantized.opened(data, Numbers(form, tuple(numbers)), spare))
        rank = datas[0].ndim
        if self.axis == rank - 1 and any(symbols.maybe(spare != 0) for spare in self.spares[:-1]):
            data = parts[0].data_for(movement.joined([part.codes for part in parts], self.axis))
        else:
            data = movement.joined(datas, self.axis)
        return data, *[
            movement.joined(
                [self._numbers(part.numbers, name, part.codes.shape) for part in parts],
                list(self.form.grid(rank)).index(self.axis),
            )
            for name in self.form.numbers
            if name not in self.shared
        ]

    def _numbers(self, numbers: Numbers, name: str, shape: Shape) -> Node:
        """Those of a part of that `shape`, as the result holds them."""
        own, held = numbers.form, dict(zip(numbers.form.numbers, numbers.held))
        x = held[name]
        if name != "scale":
            x = convert(x, float32 if name == "offset" else zero_point_rule(own.storage).dtype)
        elif self.form.scale_dtype == "float32":
            x = own.real_scale(x, None if self.form.has_tensor_scale else held.get("tensor_scale"))
        if not x.shape or own.grid(len(shape)) != self.form.grid(len(shape)):
            x = self.form.compact(graph.broadcast(own.laid(x, shape), shape))
        is_wide = name == "scale" and x.dtype.is_float and self.form.scale_dtype != "float32"
        return narrowed(x, dtypes.named(self.form.scale_dtype)) if is_wide else x


class _JoinValues(Op):
    name = _Join.name
    axis: int

    def define(self, *parts: Node) -> Node:
        return movement.joined(parts, self.axis)
