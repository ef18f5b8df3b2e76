"""torch's own forms of pools.

On a CPU, its pools of channels-first tensors are several times slower than the generic slices, so
there a form declines those.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from xops._ir import graph
from xops._ir.extremes import ARGMAX
from xops._ir.graph import Node
from xops._ir.sums import LONGEST_FLOAT32_SUM
from xops._ir.symbols import is_symbol, surely
from xops._ir.windows import Window
from xops._passes.forms import own
from xops._passes.kinds.array_folds import runs_of
from xops._runtime.elements import Elements
from xops_backends.libraries import patterns

Xp = Elements[Tensor]

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_MOST_READS = 32  # of each element. Past that, the generic form wins, since its work grows as the logarithm.
_LARGEST = 1 << 30  # torch's pools hold their options in 32 bits
_WIDE_PIXEL = 8  # channels that fill a vector


class _Pool(NamedTuple):
    """One to three pooled axes, as torch takes them: last, after a batch and channels."""

    axes: list[int]
    windows: list[Window]

    @staticmethod
    def of(windows: Sequence[Window | None]) -> _Pool | None:
        pool = _Pool([axis for axis, w in enumerate(windows) if w], [w for w in windows if w])
        if len(pool.axes) > 3 or all(map(patterns.is_global, pool.windows)):
            return None
        if any(w.adaptive for w in pool.windows):
            return pool if pool.is_adaptive else None
        numbers = [n for w in pool.windows for n in (w.span, w.stride)]
        if any(is_symbol(n) or n > _LARGEST for n in numbers):
            return None
        return pool if all(is_symbol(w.before) or 0 <= w.before < w.span for w in pool.windows) else None

    @property
    def is_adaptive(self) -> bool:
        return any(w.adaptive for w in self.windows)

    @property
    def taps(self) -> int:
        return math.prod(w.size for w in self.windows)

    @property
    def is_dilated(self) -> bool:
        return any(w.dilation > 1 for w in self.windows)

    @property
    def pads_itself(self) -> bool:
        """Whether torch's option `padding` can give these windows."""
        return self.is_adaptive or all(
            not (is_symbol(w.before) or is_symbol(w.after))
            and w.before == w.after <= w.size // 2
            and surely(w.outputs == (w.length + 2 * w.before - w.span) // w.stride + 1)
            for w in self.windows
        )

    def planes(self, x: Tensor) -> Tensor:
        x = x.movedim(self.axes, list(range(-len(self.axes), 0)))
        others = x.ndim - len(self.axes)
        return x.flatten(0, others - 2) if others >= 2 else x[(None,) * (2 - others)]

    def restored(self, planes: Tensor, like: Tensor) -> Tensor:
        others = [size for axis, size in enumerate(like.shape) if axis not in self.axes]
        if len(others) != 2:
            planes = planes.unflatten(0, others[:-1]) if len(others) > 2 else planes[(0,) * (2 - len(others))]
        return planes.movedim(list(range(-len(self.axes), 0)), self.axes)

    def pays(self, xp: Xp, planes: Tensor, at_any_layout: bool = False) -> bool:
        """Whether torch is the quicker, and gives a result whose axes have the input's order in memory."""
        if xp.is_traced:
            return True
        reads = 1 if self.is_adaptive else self.taps / math.prod(w.stride for w in self.windows)
        if reads > _MOST_READS:
            return False
        if planes.is_contiguous():
            return at_any_layout or self.is_adaptive or not planes.is_cpu
        is_wide = planes.shape[1] >= _WIDE_PIXEL or not planes.is_cpu
        return is_wide and planes.is_contiguous(
            memory_format=CHANNELS_LAST.get(planes.ndim, torch.contiguous_format)
        )

    def run(self, name: str, planes: Tensor, identity: float = 0, **options: object) -> Tensor:
        """torch's "max" or "avg" pool."""
        rank, windows = len(self.axes), self.windows
        if self.is_adaptive:
            return getattr(F, f"adaptive_{name}_pool{rank}d")(planes, [w.outputs for w in windows])
        padding = [w.before for w in windows]
        if not self.pads_itself:
            # A negative width cuts off what no window reads.
            ends = [(w.before, (w.outputs - 1) * w.stride + w.span - w.before - w.length) for w in windows]
            widths = [n for pair in reversed(ends) for n in pair]
            planes, padding = F.pad(planes, widths, value=identity), [0] * rank
        if name == "max":
            options["dilation"] = [w.dilation for w in windows]
        pool: Callable[..., Tensor] = getattr(F, f"{name}_pool{rank}d")
        return pool(planes, [w.size for w in windows], [w.stride for w in windows], padding, **options)


def extremes(node: Node) -> Node | None:
    found = patterns.channel(node, graph.Windows)
    pool = found and _Pool.of(found.fold.op.windows)
    if not found or not pool or found.name == "sum" or (node.dtype.is_integer and node.dtype.bits > 16):
        return None

    def best(xp: Xp, x: Tensor) -> Tensor | None:
        planes = pool.planes(x)
        if pool.is_adaptive and xp.is_traced:  # ONNX has no such node
            return None
        if not xp.is_traced and x.is_cpu and not node.dtype.is_float:
            return None
        if not pool.pays(xp, planes, at_any_layout=len(pool.axes) == 1):
            return None
        planes = planes if node.dtype.is_float else planes.float()
        largest = pool.run("max", planes if found.name == "max" else -planes, -math.inf)
        return pool.restored((largest if found.name == "max" else -largest).to(x.dtype), x)

    return own(node, best, found.elements)


def sums(node: Node) -> Node | None:
    found = patterns.channel(node, graph.Windows)
    pool = found and _Pool.of(found.fold.op.windows)
    if not found or not pool or found.name != "sum" or not node.dtype.is_float:
        return None
    if pool.is_adaptive or pool.is_dilated or len(pool.axes) == 1 or pool.taps > LONGEST_FLOAT32_SUM:
        return None

    def total(xp: Xp, x: Tensor) -> Tensor | None:
        planes = pool.planes(x)
        if not (_fits_avg_pool(pool) and pool.pays(xp, planes)):
            return None
        return pool.restored(pool.run("avg", planes, divisor_override=1), x)

    return own(node, total, found.elements)


def _fits_avg_pool(pool: _Pool) -> bool:
    """In three dimensions, torch refuses a window that is longer than its axis."""
    return len(pool.axes) < 3 or pool.is_adaptive or all(surely(w.size <= w.length) for w in pool.windows)


def _mean(node: Node) -> tuple[patterns.PooledMean, _Pool] | None:
    mean = patterns.pooled_mean(node)
    pool = mean and _Pool.of(mean.windows)
    return (
        (mean, pool)
        if mean and pool and pool.pads_itself and not pool.is_dilated and _fits_avg_pool(pool)
        else None
    )


def wide_mean(node: Node) -> Node | None:
    """In float64, where a sum of float32 cannot overflow, and that of a constant is exact."""
    if not (found := _mean(node)):
        return None
    mean, pool = found

    def means(xp: Xp, x: Tensor) -> Tensor | None:
        planes = pool.planes(x)
        if not pool.pays(xp, planes):
            return None
        return pool.restored(
            pool.run("avg", planes.double(), count_include_pad=mean.counts_padding).float(), x
        )

    return own(node, means, mean.x)


def narrow_mean(node: Node) -> Node | None:
    """In float32: scaled down so that no sum overflows, and then held between the window's extremes."""
    if not (found := _mean(node)) or found[1].is_adaptive:
        return None
    mean, pool = found
    unit, widths = 2.0 ** pool.taps.bit_length(), [w.before for w in reversed(pool.windows) for _ in range(2)]
    if pads := mean.counts_padding and any(widths):
        padded = [w._replace(length=w.length + 2 * w.before, before=0, after=0) for w in pool.windows]
        pool = pool._replace(windows=padded)

    def means(xp: Xp, x: Tensor) -> Tensor:
        planes = F.pad(pool.planes(x), widths) if pads else pool.planes(x)
        rough = pool.run("avg", planes * (1 / unit), count_include_pad=False) * unit
        return pool.restored(rough.maximum(-pool.run("max", -planes)).minimum(pool.run("max", planes)), x)

    return own(node, means, mean.x)


def _argmax(node: Node) -> _Pool | None:
    if type(node.op) is not graph.Windows or node.op.folding.reducers != (ARGMAX,) or not node.dtype.is_float:
        return None
    positions, pool = node.args[1], _Pool.of(node.op.windows)
    if not pool or pool.is_adaptive or not pool.pads_itself or type(positions.op) is not graph.Ramp:
        return None
    counted = [axis for axis, step in enumerate(positions.op.steps) if is_symbol(step) or step]
    return pool if counted == pool.axes else None


def first_maxima_if_finite(node: Node) -> Node | None:
    """Of several NaNs, torch takes the last."""
    if not (pool := _argmax(node)):
        return None

    def first(xp: Xp, x: Tensor) -> list[Tensor] | None:
        planes = pool.planes(x)
        if not pool.pays(xp, planes, at_any_layout=True):
            return None
        best, at = pool.run("max", planes, return_indices=True)
        if not xp.all_finite(best):
            return None
        return [pool.restored(best, x), xp.astype(pool.restored(at, x), node.args[1].dtype)]

    return own(node, first, node.args[0], allocates=False)


def first_maxima(node: Node) -> Node | None:
    """With no look at values: a second pool finds the first NaN."""
    if not (pool := _argmax(node)):
        return None

    def first(xp: Xp, x: Tensor) -> list[Tensor] | None:
        if not x.is_cpu:  # there, a window of -inf may get a position outside it
            return None
        planes = pool.planes(x)
        has_nan, first_nan = pool.run("max", planes.isnan().float(), return_indices=True)
        at = torch.where(has_nan > 0, first_nan, pool.run("max", planes.detach(), return_indices=True)[1])
        best = planes.flatten(2).gather(2, at.flatten(2)).view_as(at)
        return [pool.restored(best, x), xp.astype(pool.restored(at, x), node.args[1].dtype)]

    return own(node, first, node.args[0], allocates=False)


def _has_few_taps(w: Window) -> bool:
    return not is_symbol(w.size) and (w.adaptive or surely(w.size <= _MOST_READS * w.stride))


def by_taps(node: Node) -> Node | None:
    """Any windows, as a gather and a reduction for each axis."""
    if not (found := patterns.channel(node, graph.Windows)):
        return None
    windows = {axis: w for axis, w in enumerate(found.fold.op.windows) if w}
    if not all(_has_few_taps(w) for w in windows.values()):
        return None

    def folded(xp: Xp, x: Tensor) -> Tensor:
        for axis, window in windows.items():
            if patterns.is_global(window):
                x = xp.reduced(found.name, x, (axis,), True)
                continue
            first, count = (xp.reshape(numbers, (-1, 1)) for numbers in runs_of(xp, window))
            taps = xp.arange(window.size)
            at = first + taps.minimum(count - 1) * window.dilation
            x = x.index_select(axis, at.flatten()).unflatten(axis, at.shape)
            if found.name == "sum" and not window.is_whole:
                x = torch.where((taps < count)[(..., *[None] * (x.ndim - axis - 2))], x, 0)
            x = xp.reduced(found.name, x, (axis + 1,), False)
        return x

    return own(node, folded, found.elements)
