"""What each function does with masked elements. The rules also run on a fused function's stand-ins."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xops._broadcast.api import broadcast
from xops._cast.qarray import QArray
from xops._cast.qtype import QType
from xops._inputs.call import Call
from xops._ir import arguments, dtypes, graph
from xops._ir.reducers import REDUCTIONS
from xops._runtime.control import Explanation, current_route
from xops._runtime.symbolic import Symbolic
from xops._runtime.wrappers import Wrapper, loaded, wrapper_of

Array = Any  # NumPy's, or a stand-in for one
_NOWHERE = np.int64(dtypes.int64.max)  # an index that no axis has


def parts_of(x: Any) -> tuple[Array, Array | None]:
    """Its data, and its mask if it is a masked array."""
    if wrapper_of(x) is not Wrapper.MASKED:
        return x, None
    if isinstance(x, Symbolic):
        return x.data, x.mask  # type: ignore[attr-defined]
    return np.asarray(x), np.broadcast_to(x.mask, x.shape)


def joined(data: Array, mask: Array, like: object = None) -> Array:
    """A masked array, with the fill value of `like` if that suits it."""
    if isinstance(data, Symbolic) or isinstance(mask, Symbolic):
        return loaded("masked_stand_in").Masked(data, mask)
    if not isinstance(data, np.ndarray):
        raise TypeError(f"a {type(data).__name__} has no mask; pass masked arrays as x.filled(...) instead")
    if isinstance(like, np.ma.MaskedArray) and like.dtype == data.dtype:
        return np.ma.MaskedArray(data, mask, fill_value=like.fill_value)
    return np.ma.MaskedArray(data, mask)


def written(out: Any, mask: Array) -> Array:
    """`out`, whose data has been written, with its new mask."""
    if not isinstance(current_route.get(), Explanation):
        out.mask = mask
    return out


def check_out(out: object, is_masked: bool) -> None:
    if (wrapper_of(out) is Wrapper.MASKED) != is_masked:
        kind = "a masked array" if is_masked else "a plain array"
        raise TypeError(f"out must be {kind}, as the result is, not {type(out).__name__}")


def filled(data: Array, mask: Array | None, value: float) -> Array:
    return data if mask is None else np.where(mask, np.asarray(value, data.dtype), data)


def neutral(op: str, data: Array) -> float:
    """What changes no sum, product, maximum or minimum of `data`."""
    dtype = dtypes.resolve(data.dtype, "the array dtype")
    if op in ("max", "min"):
        has_infinity = dtype.is_float and dtype.bits > 8
        lowest, highest = (-math.inf, math.inf) if has_infinity else (dtype.min, dtype.max)
        return lowest if op == "max" else highest
    return int(op == "prod")


class MaskedCall(Call):
    """Its operands are their data, and `masks` has the masks of those that had one."""

    def __init__(self, function: Callable[..., Any], given: dict[str, Any], operands: Sequence[str]) -> None:
        super().__init__(function, given, operands[0])
        self._like, self._out = given[self.first], given.get("out")
        self.masks: dict[str, Array] = {}
        for name in operands:
            self[name], mask = parts_of(given[name])
            if mask is not None:
                self.masks[name] = mask

    def run(self, rule: Callable[[MaskedCall], object]) -> object:
        if self._out is not None and not isinstance(self.get("dtype"), QType):
            check_out(self._out, is_masked=True)
            is_in_place = self._out is self._like  # which a scatter tells by identity
            self["out"] = self[self.first] if is_in_place else np.asarray(self._out)
        return rule(self)

    def result(self, data: Array, mask: Array) -> Array:
        return joined(data, mask, self._like) if self._out is None else written(self._out, mask)

    def aside(self, x: Array, **changes: object) -> Array:
        """The call on another first operand, which leaves `out` alone."""
        return self(**{self.first: x, "out": None}, **changes)

    def mask(self, name: str) -> Array:
        if name in self.masks:
            return self.masks[name]
        return np.broadcast_to(False, np.shape(self[name]))

    def fill(self, name: str, value: float) -> None:
        self[name] = filled(self[name], self.masks.get(name), value)

    def refuse(self, *names: str) -> None:
        for name in self.masks.keys() & set(names):
            if isinstance(self.masks[name], Symbolic) or self.masks[name].any():
                raise ValueError(f"{name} has masked elements, which mean nothing there; fill them first")


# One rule for each public function, or for several: see `records`.


def same(call: MaskedCall) -> Array:
    return call.result(call(), np.copy(call.mask("x")))


def cast(call: MaskedCall) -> Array:
    if getattr(call["dtype"], "nodata", None) is not None:
        return call(x=np.where(call.mask("x"), np.float32("nan"), call["x"]))
    if call["overflow"] == "raise":
        call.fill("x", 0)
    result = call()
    if isinstance(result, QArray):
        raise TypeError("a QArray has no mask; pass x.filled(...) instead")
    return call.result(result, np.copy(call.mask("x")))


def calibrate(call: MaskedCall) -> QType:
    call.fill("x", 0)  # which every type covers
    return call()


def pool(call: MaskedCall) -> Array:
    call.refuse("footprint", "weights")
    call.fill("where", False)
    x, valid = call["x"], ~call.mask("x")
    if call["where"] is not None:
        valid = _both(valid, call["where"])
    reduction = REDUCTIONS[arguments.choice(call["op"], "op", list(REDUCTIONS))]
    asked = int(call["op"] != "count") if call["min_count"] is None else call["min_count"]
    fewest = max(arguments.integer(asked, "min_count", least=0), int(not reduction.has_empty_value))
    counting: dict[str, object] = {"ddof": 0, "count_include_pad": False}
    counting |= dict.fromkeys(("weights", "clamp", "min_count", "fill_value", "q"))
    if call.get("weights") is not None and call["window"] is None:
        counting["window"] = call.window()
    # A narrow count saturates, which keeps it on the right side of `fewest`.
    counts = call.aside(x, op="count", where=valid, dtype="uint8" if fewest < 256 else None, **counting)
    return call.result(call(where=valid), counts < fewest)


def _both(valid: Array, where: Array) -> Array:
    """``valid & where``. A bad `where` is passed on as it is, for the pool to refuse."""
    where = where if hasattr(where, "dtype") else np.asarray(where)
    return valid & where if graph.broadcasts_to(where.shape, valid.shape) and where.dtype == bool else where


def argmax_pool(call: MaskedCall) -> tuple[Array, Array]:
    lowest = neutral("max", call["x"])
    call.fill("x", lowest)
    values, positions = call()
    is_any_valid, first_valid = call.aside(~call.mask("x"))
    positions = np.where(values == lowest, first_valid, positions)  # a masked element may have won the tie
    return call.result(values, ~is_any_valid), joined(positions, ~is_any_valid)


def unpool(call: MaskedCall) -> Array:
    return call.result(call(), call.aside(call.mask("values") | call.mask("indices")))


def gather(call: MaskedCall) -> Array:
    """A masked index reads nothing, and gives a masked element."""
    call.fill("indices", 0)
    data, mask = call(), call.aside(call.mask("x"), fill_value=0)
    if "indices" in call.masks:
        nothing, places = np.broadcast_to(False, call["x"].shape), call.masks["indices"] * _NOWHERE
        mask = mask | call.aside(nothing, indices=places, mode="fill", fill_value=1)
    return call.result(data, mask)


def gather_reduce(call: MaskedCall) -> Array:
    """An entry whose index or weight is masked is padding."""
    call.refuse("offsets", "segments")
    if skipped := [call.masks[name] for name in ("indices", "weights") if name in call.masks]:
        indices = np.arange(call["x"].shape[0]) if call["indices"] is None else call["indices"]
        if call["padding_index"] is None:
            call["padding_index"] = dtypes.int64.min
        call["indices"] = np.where(skipped[0] | skipped[-1], np.int64(call["padding_index"]), indices)
    op = arguments.choice(call["op"], "op", [name for name, x in REDUCTIONS.items() if x.works_on_bags])
    # With this fill value, an empty bag is not masked.
    counts = call.aside(~call.mask("x"), op="sum", weights=None, clamp=None, fill_value=1)
    if "x" in call.masks:
        call.fill("x", neutral(op, call["x"]))
    if op != "mean" or "x" not in call.masks:
        return call.result(call(), counts == 0)
    dtype = REDUCTIONS[op].result_dtype(dtypes.resolve(call["x"].dtype)).numpy
    total = call.aside(call["x"].astype(np.float64), op="sum", clamp=None)
    limits = call["clamp"] or (None, None)
    mean = broadcast(lambda a, b: np.clip(a / b, *limits).astype(dtype), total, counts, out=call["out"])
    return call.result(mean, counts == 0)


def scatter(call: MaskedCall) -> Array:
    """Only "set" unmasks an element."""
    call.refuse("indices")
    mask = call.aside(
        call.mask("x"), updates=call.mask("updates"), op="set" if call["op"] == "set" else "max"
    )
    return call.result(call(), mask)


def interpolate(call: MaskedCall) -> Array:
    """An element is masked if a masked one has any weight in it, or if its coordinates are."""
    call.fill("x", 0)
    shares = call.aside(call.mask("x").astype(np.float32), dtype=None, pad_value=0)
    if "coordinates" in call.masks:
        nothing, places = np.broadcast_to(False, call["x"].shape), call.masks["coordinates"] * np.float32(-9)
        options = {"method": "nearest", "pad_mode": "constant", "pad_value": 1, "dtype": None}
        shares = shares + call.aside(nothing, coordinates=places, **options)
    return call.result(call(), shares != 0)


def peek(call: MaskedCall) -> Array:
    return call.result(call(), call.aside(call.mask("t"), default=0))
