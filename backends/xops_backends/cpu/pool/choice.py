"""Which way a pool's vectors run, and which method folds each axis.

The first method that suits a window is taken. Each one's `choose` says when that is.

A float sum has the same bits whether or not its sizes are open. So `is_short` may only choose between ways
that add in the same order, and any other choice is a plain comparison, which leaves a guard.

==========  ======  ====================================  ==========================================
method      module  axis                                  window
==========  ======  ====================================  ==========================================
Shared      taps    one that vectors do not run along     short, and overlaps its neighbours
Taps        taps    likewise, or all axes at once         short
Line        lines   the line                              short
Scanned     scans   the line, unless it has many channels long, and slides one element at a time
Pieced      lines   the line, if vectors run along it     fairly long, and overlaps many others
Batched     within  the line, if vectors run along it     a few vectors long, of one channel
Within      within  likewise                              any
Running     rows    one that vectors do not run along     long, and overlaps many others
Accumulate  rows    likewise                              any
Copy        rows    none: it moves data to or from scratch
==========  ======  ====================================  ==========================================
"""

from __future__ import annotations

import dataclasses
import math

from xops._ir.dtypes import float32
from xops._ir.program import WindowTask
from xops._ir.sizes import is_long, is_open, is_short, least, plain
from xops._ir.sums import SUM, is_deferrable
from xops._ir.windows import Window
from xops_backends.codegen.machine import Machine
from xops_backends.codegen.sites import Lanes
from xops_backends.cpu.pool.lines import MOST_TAPS, FromPaddedLine, Line, Pieced
from xops_backends.cpu.pool.method import Method, Sliding, overlaps_much
from xops_backends.cpu.pool.rows import COPY, Accumulate, Running
from xops_backends.cpu.pool.scans import Scanned
from xops_backends.cpu.pool.taps import Shared, Taps
from xops_backends.cpu.pool.within import AlongWindow, Batched, Within

# So few channels would leave most lanes empty, so vectors run along the line and the channels together.
_MOST_FEW_CHANNELS = 4
# So do these, if a pixel is this short. Like the few, they realign with the lanes within three vectors.
_ALIGNING_CHANNELS, _MOST_PIXEL_BYTES = (6, 8, 16), 16
# And so do the columns of a narrow table, down long windows, unless that takes too much code:
# the load is written out once for each vector of a round.
_MOST_COLUMNS, _LONG_COLUMN, _MOST_COLUMN_OPERATIONS = 16, 64, 48
# A short row does not repay the set-up of its masks and bounds. So where there are many small planes, each
# row is done for all planes at once.
_SHORT_ROW_VECTORS, _SMALL_PLANE_BYTES, _MANY_PLANES = 3, 4 << 10, 16
_HALF_VECTOR_BYTES = 32  # such a row that fits half of an AVX-512 vector gets vectors of that size
# A load program with more operations is run once into scratch, if an element would be read more often.
_MOST_CHEAP_OPERATIONS, _MOST_COSTLY_READS = 3, 2
_MOST_LIGHT_VALUES = 3  # in a fold's state; more fill the registers with one vector each
_MOST_FLOAT32_SUMS = 2  # side by side; each has totals of both widths in registers
_LEAST_FLOAT32_TERMS = 64  # a shorter window may get another method once its size is known
_MOST_REREADS = 32  # of an element, by vectors that run along each window


def choose(
    task: WindowTask, windows: dict[int, Window], machine: Machine, block: int
) -> tuple[Lanes, list[Method]]:
    """`windows` are those of the pooled axes, in order. `block` is that of a `Sliding` first pass."""
    shape, first, line, channels = task.shape, min(windows), max(windows), task.shape[-1]
    itemsize = max(dtype.itemsize for dtype in task.folding.dtypes)
    width = (
        machine.vector_bytes // itemsize
        if len(task.folding.dtypes) > _MOST_LIGHT_VALUES
        else machine.lanes(itemsize)
    )
    are_few = line == len(shape) - 2 and (
        _are_narrow_columns(task, line) or _are_few(channels, itemsize, task.folding.rounds)
    )
    if _may_start_in_float32(task) and (not are_few or channels == 1):
        width = machine.lanes(float32.itemsize)
    lanes = Lanes(width, plain(channels) if are_few else 0, overlaps=True)
    methods = _methods(task, windows, lanes, block)
    if isinstance(methods[-1], AlongWindow) and _is_reread_often(windows[line]):
        lanes = lanes._replace(channels=0)
        return lanes, _methods(task, windows, lanes, block)
    row = shape[line] * lanes.channels
    if not (
        are_few
        and first > 0
        and not isinstance(methods[0], AlongWindow)
        and is_short(row, _SHORT_ROW_VECTORS * width)
        and is_short(math.prod(shape[first:]), _SMALL_PLANE_BYTES // itemsize)
        and not is_short(shape[first - 1], _MANY_PLANES - 1)
    ):
        return lanes, methods
    lanes = lanes._replace(innermost=first - 1)
    if row * itemsize <= _HALF_VECTOR_BYTES < machine.vector_bytes:
        half = lanes._replace(width=width // 2)
        if (narrower := _methods(task, windows, half, block)) == methods or not task.folding.rounds:
            return half, narrower
    return lanes, methods


def _may_start_in_float32(task: WindowTask) -> bool:
    """Whether a float64 fold is one of sums whose terms need not be widened one by one."""
    terms = [task.load.instructions[number] for number in task.load.results]
    return (
        len(terms) <= _MOST_FLOAT32_SUMS
        and all(reducer == SUM for reducer in task.folding.reducers)
        and all(term.kind == "Apply" and is_deferrable(term.detail) for term in terms)
    )


def _is_reread_often(window: Window) -> bool:
    """Whether `Running`, with its lanes nearly empty, still beats folding each window on its own."""
    return overlaps_much(window) and least(window.most // window.stride, window.outputs) > _MOST_REREADS


def _are_narrow_columns(task: WindowTask, line: int) -> bool:
    window, channels, rounds = task.windows[line], task.shape[-1], task.folding.rounds
    if not window or window.adaptive or window.dilation != 1:
        return False
    if not (channels <= _MOST_COLUMNS if rounds else is_short(channels, _MOST_COLUMNS)):
        return False
    if channels <= _MOST_FEW_CHANNELS or window.size < _LONG_COLUMN:
        return False
    if not window.is_global and window.stride < window.size:
        return False
    operations = sum(step.kind == "Apply" for step in task.load.instructions)
    steps = [(access.step(line), access.step(line + 1)) for access in task.load.accesses]
    is_dense = all(down == channels * along for down, along in steps if down and along)
    return is_dense and channels // math.gcd(channels, _MOST_COLUMNS) * operations <= _MOST_COLUMN_OPERATIONS


def _are_few(channels: int, itemsize: int, rounds: bool) -> bool:
    most = max(_MOST_FEW_CHANNELS, _MOST_PIXEL_BYTES // itemsize)
    if not (channels <= most if rounds else is_short(channels, most)):
        return False
    return channels <= _MOST_FEW_CHANNELS or channels in _ALIGNING_CHANNELS


def _methods(task: WindowTask, windows: dict[int, Window], lanes: Lanes, block: int) -> list[Method]:
    """A method for each pass, in order."""
    is_costly = sum(step.kind == "Apply" for step in task.load.instructions) > _MOST_CHEAP_OPERATIONS
    if lanes.channels == 1 and not is_costly and (direct := Taps.choose_direct(windows, task.folding.rounds)):
        return [_with_order(direct, task)]

    methods: list[Method] = []
    line = max(windows)
    for axis, window in windows.items():
        method = _method_for(task, axis, window, lanes, is_line=axis == line)
        previous = methods[-1] if methods else None
        if type(previous) is Taps and type(method) is Taps and (joint := previous.joined(method, windows)):
            methods[-1] = joint
        else:
            methods.append(method)

    first, window = methods[0], windows[min(windows)]
    rereads = first.unrolls and window.size > _MOST_COSTLY_READS * window.stride
    if isinstance(first, FromPaddedLine) or (is_costly and rereads):
        methods.insert(0, COPY)
    elif (
        _may_start_in_float32(task)
        and window.size >= _LEAST_FLOAT32_TERMS
        and isinstance(first, (Within, Accumulate))
    ):
        methods[0] = dataclasses.replace(first, starts_in_float32=True)
    elif isinstance(first, (Taps, Shared, Within)):
        methods[0] = _with_order(first, task)
    elif isinstance(first, Sliding):
        methods[0] = dataclasses.replace(first, block=block)
    if type(lead := methods[0]) is Accumulate and not is_costly and task.folding.reducers == (SUM,):
        is_tall = lead.starts_in_float32 or is_long(window.size, _LONG_COLUMN)
        methods[0] = dataclasses.replace(lead, writes_rows_out=is_tall)
    if methods[-1].reads_own_results:
        methods.append(COPY)
    return methods


def _method_for(task: WindowTask, axis: int, window: Window, lanes: Lanes, is_line: bool) -> Method:
    is_along_vectors = is_line and lanes.channels > 0
    rounds = task.folding.rounds
    # Only windows that divide an axis have an open size, and those never overlap much.
    in_any_order = window.is_global or not rounds
    is_one_result = is_along_vectors and lanes.channels == 1 and window.is_global  # it would fill one lane
    if not (
        is_one_result
        or window.adaptive
        or (in_any_order and is_open(window.size) and not is_short(window.size, MOST_TAPS))
    ):
        if not is_along_vectors and (short := Shared.choose(axis, window) or Taps.choose(axis, window)):
            return short
        if is_line and (
            found := Line.choose(axis, window, lanes)
            or Scanned.choose(axis, window, lanes, task)
            or (is_along_vectors and Pieced.choose(axis, window))
        ):
            return found
    if is_along_vectors:
        alone = Within.choose(axis, window, lanes, task.folding)
        method = Batched.choose(alone, window, lanes, task) or alone
        return dataclasses.replace(method, is_aligned=axis in task.load.repeated_axes and window.is_global)
    return Running.choose(axis, window) or Accumulate((axis,), window.is_whole)


def _with_order(first: Taps | Shared | Within, task: WindowTask) -> Method:
    """The first pass, told if it meets an argmax's positions in ascending order, which makes ties cheap."""
    load = task.load
    if not task.folding.reducers[0].gains_from_order or not (positions := load.data[load.results[1]]):
        return first
    steps = [positions.step(axis) for axis in first.axes]
    return dataclasses.replace(first, in_order=steps == sorted(steps, reverse=True))
