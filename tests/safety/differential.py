"""Compares the kernels with the portable route on guarded memory. It patches xops, so run it `isolated`."""

import itertools

import ml_dtypes
import numpy as np

import xops
from tests import draw
from tests.calls import as_tuple, described
from tests.matrix import FLOATS, GAP_BYTE, assert_same
from tests.rules.ops import unchanged
from tests.safety import guards
from tests.safety.large_cases import FAMILIES, strides_for
from xops_backends.cpu import (
    bags,
    elementwise,
    jit,
    kernel,
    launch,
    line_gathers,
    pair_gathers,
    rows,
    short_rows,
)
from xops_backends.cpu.pool.lines import FromPaddedLine, Line, Pieced
from xops_backends.cpu.pool.passes import PoolSchedule
from xops_backends.cpu.pool.taps import Taps
from xops_backends.cpu.stencils.writer import StencilSchedule


def paths_of(scheduled):
    """Names for the specialised code that a schedule uses."""
    s = scheduled.schedule
    found = {"tiles": scheduled.tiles > 1, "threads": scheduled.tiles > 1 and scheduled.work >= 512 << 10}
    if type(s) is elementwise.MapSchedule:
        found |= {s.style: True, "channels": s.lanes.channels, "whole rows": not s.lanes.ragged}
        found |= {"uncached": s.bypasses_caches}
        found |= {"staged": s.staged, "staged once": s.staged and s.staged.shared}
    elif type(s) is line_gathers.LineSchedule:
        found |= {"lines": True, "lines of pixels": s.line < len(s.tiled.axes) - 1, "lines of bags": s.load}
    elif type(s) is pair_gathers.PairSchedule:
        found |= {"pairs": True, "pairs of pixels": s.channels, "shared pairs": s.sharing}
    elif type(s) is PoolSchedule:
        for method in s.methods:
            name = "line" if isinstance(method, FromPaddedLine) else type(method).__name__.lower()
            found[name] = True
            if not method.whole:
                found[f"{name} with padding"] = True
            if isinstance(method, Taps | Line) and method.shuffles:
                found[f"{name} by shuffles"] = True
        found |= {"levels": any(type(m) is Pieced for m in s.methods), "channels": s.pool.lanes.channels}
        found |= {"flat": s.flat_input, "joint taps": any(len(method.axes) > 1 for method in s.methods)}
        found |= {"adaptive": any(window and window.adaptive for window in s.pool.windows)}
        found |= {"dilation": any(window and window.dilation != 1 for window in s.pool.windows)}
    elif type(s) is StencilSchedule:
        found |= {
            "rows together": s.together > 1,
            "planes or levels": s.entering,
            f"by {s.reading.lanes}": True,
        }
    elif type(s) is rows.RowSchedule:
        found |= {"across" if s.is_across else "along": True, "saved": any(step.saved for step in s.passes)}
        found |= {"several axes": len(s.tiled.axes) - s.first - s.is_across > 1}
        found |= {"several registers": s.width * 4 > jit.host().vector_bytes}
    elif type(s) is short_rows.ShortRowSchedule:
        found |= {"short rows": True}
    elif type(s) is bags.BagSchedule:
        whole = type(s.tiled.axes[-1][0]) is int
        found |= {"several vectors": len(s.widths) > 1}
        found |= {"offsets": s.bounds, "wide rows": not whole, "whole rows": whole}
        found |= {"blocks": any(term.repeat > 1 for access in s.load.accesses for term in access.terms)}
    return {name for name, used in found.items() if used}


def cuts_of(scheduled, words):
    """Which kinds of axis a pool's tiles divide. `words` are the kernel's arguments."""
    s = scheduled.schedule
    if type(s) is not PoolSchedule:
        return set()
    pooled = [axis for axis, window in enumerate(s.pool.windows) if window]
    kinds = {**dict.fromkeys(pooled, "rows"), pooled[-1]: "line", len(s.pool.windows) - 1: "channels"}
    counts = [count if type(count) is int else words[count.word] for *_, count in s.tiled.axes]
    return {f"cut {kinds.get(axis, 'batch')}" for axis, count in enumerate(counts) if count > 1}


class Previewed(Exception):
    """Ends a call before it compiles anything."""


class Comparison:
    def __init__(self):
        self.allocations = guards.Allocations()
        self.reached, self.previewing = set(), False
        kernel._UNCACHED_BYTES = 1 << 17  # so that cases of this size reach those stores
        schedule = launch.schedule

        def recorded(task, arguments, machine):
            scheduled = schedule(task, arguments, machine)
            words = dict(zip(range(len(arguments))[::-1], np.frombuffer(arguments.packed(), "int64")[::-1]))
            paths = paths_of(scheduled) | cuts_of(scheduled, words)
            if self.previewing:
                raise Previewed(paths)
            self.reached |= paths
            return scheduled

        launch.schedule = recorded

    def preview(self, family, seed):
        """The paths that the first kernel of a case would take."""
        self.previewing = True
        try:
            FAMILIES[family](draw.generator(seed, family)).run(unchanged)
        except Previewed as stop:
            return stop.args[0]
        finally:
            self.previewing = False
        return set()

    def check(self, family, seed):
        rng = draw.generator(seed, family)
        case = FAMILIES[family](rng)
        print(f"{family} {seed}: {case}"[:1000], flush=True)  # the last line names the case that crashed
        with described(f"{family} {seed}: {case}"):
            with xops.route("portable"):
                expected = as_tuple(case.run(unchanged))
            use_out = case.takes_out and draw.chance(rng)
            layouts = [(x.shape, x.dtype, strides_for(rng, x.shape, x.itemsize)) for x in expected if use_out]
            for at_end in (False, True):
                xops.set_num_threads(draw.pick(rng, (1, 2, 3, 5)))
                self.allocations.at_end = at_end
                outs = [guards.guarded_like(*layout, at_end) for layout in layouts]
                more = {"out": tuple(out for _, out in outs) if len(outs) > 1 else outs[0][1]} if outs else {}
                with xops.route("kernel"):
                    results = case.run(lambda x, at_end=at_end: guards.guarded_input(x, at_end), **more)
                for result, wanted in zip(as_tuple(results), expected, strict=True):
                    assert_same(result, wanted, **(tolerance(case, wanted) if case.rounds else {}))
                for memory, out in outs:
                    out.view(f"S{out.itemsize}")[...] = bytes([GAP_BYTE]) * out.itemsize
                    assert (memory.pages == GAP_BYTE).all(), "a byte beside out was written"


def tolerance(case, expected):
    if expected.dtype.name not in FLOATS:
        return {}
    step, x = float(np.finfo("float64" if expected.dtype == "float64" else "float32").eps), case.arrays[0]
    # Integers span their whole range, so their float sums are inexact, and terms may cancel.
    terms = float(np.iinfo(x.dtype).max) * 64 if x.dtype.kind in "iu" else 0
    rtol = max(float(ml_dtypes.finfo(expected.dtype).eps), 64 * step, 1e-11)  # a bag is summed in order
    return {"rtol": rtol, "atol": max(step, 1e-13) * terms}


def compare(family, first_seed, count, paths=()):
    """Checks `count` cases, and then one for each of `paths` that they did not reach."""
    comparison, paths = Comparison(), set(paths)
    if jit.host().is_x86 and "avx2" not in jit.host().features:
        paths.discard("lookup")
    if not jit.host().is_x86:
        paths.discard("uncached")
    for done in itertools.count():
        missing = paths - comparison.reached
        if done >= count and not missing:
            break
        assert done < count + 1500, f"no case reached {sorted(missing)}"
        if done < count or missing & comparison.preview(family, first_seed + done):
            comparison.check(family, first_seed + done)
    assert comparison.allocations.scratches or family != "pools", "scratch memory was not guarded"
