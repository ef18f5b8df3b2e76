"""How each function maps axes. A rule turns names into numbers, and says what the result's axes are."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xops._gather import api
from xops._ir import arguments
from xops._ir.windows import Window
from xops._pool.geometry import pooled_axes
from xops._runtime.control import route

if TYPE_CHECKING:
    from xops._inputs.labels import NamedCall

Dims = tuple[Hashable, ...]


class Taken(NamedTuple):
    """The result's elements along `dims` are those at `positions` of an axis, or none where that is -1."""

    dims: Dims
    positions: np.ndarray


# What became of an axis. An array holds the fractional position of each new element. None drops its labels.
Move = Window | Taken | np.ndarray | None


class Axes(NamedTuple):
    dims: Dims
    moves: Callable[[], Mapping[Hashable, Move]] = dict  # asked for once the call has passed its checks
    joining: tuple[str, Dims] | None = None  # another operand, whose labels along these dims follow too


def same(call: NamedCall) -> Axes:
    if "axis" in call:
        call["axis"] = call.number(call["axis"])
    return Axes(call.dims)


def pool(call: NamedCall) -> Axes:
    call.align("where", call.dims)
    for taps in ("footprint", "weights"):
        if call["axes"] is None and call.dims_of(taps):
            call["axes"] = call.dims_of(taps)
    _number_axes(call)
    return Axes(call.dims, lambda: {dim: w for dim, w in zip(call.dims, call.windows(call.shape)) if w})


def resize(call: NamedCall) -> Axes:
    _number_axes(call)

    def centres() -> dict[Hashable, Move]:
        sizes = [(dim, w.length, w.outputs) for dim, w in zip(call.dims, call.windows(call.shape)) if w]
        return {dim: (np.arange(m) + 0.5) * n / m - 0.5 for dim, n, m in sizes if m != n}

    return Axes(call.dims, centres)


def unpool(call: NamedCall) -> Axes:
    call.align("indices", call.dims)
    if isinstance(call["shape"], Mapping):
        call["shape"] = _by_name(call, "shape", call.dims, call.shape)
    call["axes"] = call.number(call["axes"])
    return Axes(call.dims, lambda: dict.fromkeys(_pooled(call, None)))


def _pooled(call: NamedCall, window: object) -> Dims:
    return tuple([call.dims[axis] for axis in pooled_axes(len(call.dims), window, call["axes"], "window")])


def _number_axes(call: NamedCall) -> None:
    """A dict of sizes also gives the axes. Other dicts may leave out those that have the default."""
    for option in ("window", "size", "weights"):
        if isinstance(by_name := call.get(option), Mapping):
            if call["axes"] is not None:
                raise ValueError(f"{option} names the axes, so axes must be None, not {call['axes']!r}")
            call["axes"], call[option] = tuple(by_name), tuple(by_name.values())
    call["axes"] = call.number(call["axes"])
    for option, default in {"stride": None, "padding": 0, "dilation": 1}.items():
        if isinstance(call.get(option), Mapping):
            window: Any = call.window()
            dims = _pooled(call, window)
            defaults = np.broadcast_to(window if default is None else default, len(dims)).tolist()
            call[option] = _by_name(call, option, dims, defaults)


def _by_name(call: NamedCall, option: str, dims: Dims, defaults: Any) -> tuple[object, ...]:
    if strays := [dim for dim in call[option] if dim not in dims]:
        raise ValueError(f"{option} names {strays[0]!r}, which is not among the axes {dims}")
    return tuple(map(call[option].get, dims, defaults))


def gather(call: NamedCall) -> Axes:
    axis = _axis(call)
    own = _batch(call, "indices", call.dims[axis], spare=0)
    return _reading(call, "indices", own, axis, [call["indices"]])


def gather_nd(call: NamedCall) -> Axes:
    return _at_points(call, "indices", _batch_dims(call))


def sample(call: NamedCall) -> Axes:
    found = _at_points(call, "coordinates", _axis(call))
    return found._replace(moves=lambda: dict.fromkeys(call.dims[_axis(call) :][: _last(call, "coordinates")]))


def gather_elements(call: NamedCall) -> Axes:
    dims, axis = call.dims, _axis(call)
    if own := call.dims_of("indices"):  # which may have another name for the axis
        if call.dims_of("x"):
            new = [dim for dim in own if dim not in dims]
            own = (*dims[:axis], new[0] if new else dims[axis], *dims[axis + 1 :])
            call.align("indices", own, unlike=(own[axis],))
        return Axes(own, lambda: {dims[axis]: None}, ("indices", own))

    def moves() -> dict[Hashable, Move]:  # the indices may be smaller than x
        sizes = zip(dims, call.shape, np.shape(call["indices"]))
        return {dim: Taken((dim,), np.arange(m)) for dim, n, m in sizes if m < n} | {dims[axis]: None}

    return Axes(dims, moves)


def gather_reduce(call: NamedCall) -> Axes:
    if call["offsets"] is not None and call.dims_of("offsets") and not call.get("include_last_offset"):
        name, bags = "offsets", call.dims_of("offsets")
    elif call["offsets"] is not None or call.get("segments") is not None or call["indices"] is None:
        name, bags = "x", ("bag",)
    else:
        name, bags = "indices", _batch(call, "indices", "bag", spare=1)
    call.align("weights", call.dims_of("indices"), beside="indices")
    joining = None if name == "x" else (name, bags)
    return Axes((*bags, *call.dims[1:]), lambda: {call.dims[0]: None}, joining)


def undoing(rule: Callable[[NamedCall], Axes]) -> Callable[[NamedCall], Axes]:
    """For a scatter, whose updates have the axes of what the gather under `rule` reads."""

    def scatter(call: NamedCall) -> Axes:
        dims = rule(call).dims
        addressed = (call.dims[call["axis"]],) if "axis" in call else call.dims[: _last(call, "indices")]
        call.align("updates", dims, unlike=addressed)
        call.align("updates", dims, beside="indices")
        return Axes(call.dims)

    return scatter


def peek(call: NamedCall) -> Axes:
    if not isinstance(call["address"], Mapping):
        return Axes(call.dims)  # which peek refuses
    batch, entries = call.broadcast(list(call["address"].values()))
    call["address"] = dict(zip(map(call.number, call["address"]), entries))
    addressed = [call.dims[arguments.axis(key, len(call.dims), "address: axis")] for key in call["address"]]
    unnamed = _numbered("points", max(map(np.ndim, entries), default=0) - len(batch))
    kept = [dim for dim in call.dims if dim not in addressed]
    return Axes((*unnamed, *batch, *kept), lambda: dict.fromkeys(addressed))


def _axis(call: NamedCall) -> int:
    call["axis"] = call.number(call["axis"])
    return arguments.axis(call["axis"], len(call.dims))


def _batch_dims(call: NamedCall) -> int:
    return arguments.integer(call.get("batch_dims", 0), "batch_dims", least=0)


def _last(call: NamedCall, name: str) -> int:
    return (0, *np.shape(call[name]))[-1]


def _numbered(name: Hashable, count: int) -> Dims:
    return (name,) if count == 1 else tuple([f"{name}_{number}" for number in range(count)])


def _batch(call: NamedCall, name: str, default: Hashable, spare: int) -> Dims:
    """The dims of the operand `name`, less its `spare` last ones. Those that it shares with x come first."""
    shared, own = call.dims[: _batch_dims(call)], call.dims_of(name)
    if not own:
        return (*shared, *_numbered(default, np.ndim(call[name]) - len(shared) - spare))
    if not call.dims_of("x"):
        call.dims = (*own[: len(shared)], *call.dims[len(shared) :])
    elif shared:
        own = (*shared, *[dim for dim in own if dim not in shared])
        call.align(name, own, unlike=own[len(shared) :])
    return own[: len(own) - spare]


def _at_points(call: NamedCall, name: str, axis: int) -> Axes:
    own = _batch(call, name, "points", spare=1)
    points = call[name] if hasattr(call[name], "shape") else np.asarray(call[name])
    count = min(_last(call, name), len(call.dims))  # the op refuses any more
    return _reading(call, name, own, axis, [points[..., k] for k in range(count)])


def _reading(call: NamedCall, name: str, own: Dims, axis: int, indices: list[Any]) -> Axes:
    """Where `indices`, which have the dims `own`, each address one axis from `axis` on."""
    dims = call.dims

    def taken(size: int, index: Any) -> Move:
        if not isinstance(index, np.ndarray | np.generic | list | tuple | range | int):
            return None  # it is lazy, or on a device
        options = {option: call[option] for option in ("mode", "wrap_negative") if option in call}
        with route("auto"):  # this is no part of what `explain` shows
            return Taken(own, np.ma.filled(api.gather(np.arange(size), index, fill_value=-1, **options), -1))

    def moves() -> dict[Hashable, Move]:
        addressed = zip(dims[axis:], call.shape[axis:], indices)
        return {dim: taken(size, index) if call.has_labels(dim) else None for dim, size, index in addressed}

    return Axes((*dims[:axis], *own[_batch_dims(call) :], *dims[axis + len(indices) :]), moves, (name, own))
