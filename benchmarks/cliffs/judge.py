"""Checks one call, and times it beside plain NumPy, eager torch and its neighbour on dense arrays."""

import contextlib
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

import xops
from benchmarks.cliffs.draw import Call

LEAST_LOSS = 1.25  # a smaller one may be noise
MOST_OVER_NEIGHBOUR = 3
PYTHON_SECONDS = 10e-6  # the fixed cost of a call, which `benchmarks.latency` measures
GRADIENT_SECONDS = 60e-6  # likewise with its backward pass
TURNS, TIMING_SECONDS = 3, 0.001
HOT_SECONDS = 0.08  # after which a shape has kernels of its own, whatever shapes came before it
TOLERANCE = 0.01  # of the largest value; the peers add and place their samples in narrow floats

Run = Callable[[], Any]


class Way(NamedTuple):
    library: str  # of xops' arrays
    extra: str  # "", "out=" or "backward"


class Verdict(NamedTuple):
    seconds: float
    nbytes: int  # read and written
    others: dict[str, float]  # the seconds of each peer, and of the neighbour
    cliffs: list[str]


def runner(call: Call, text: str, library: str, extra: str) -> Run:
    rng = np.random.default_rng(0)
    arrays: dict[str, Any] = {name: array.made(rng) for name, array in call.arrays.items()}
    if library == "torch":
        arrays = {name: torch.from_numpy(array) for name, array in arrays.items()}
    scope = {"xops": xops, "np": np, "F": torch.nn.functional, "xp": torch if library == "torch" else np}
    scope |= arrays
    exec(call.setup.replace("{plain}", str(getattr(call, library))), scope)
    run: Run = eval(f"lambda: {text}", scope)
    if extra == "out=" and text is call.ours:
        scope["out"] = run()
        return eval(f"lambda: {text[:-1]}, out=out)", scope)
    if extra == "backward":
        x = arrays["x"].requires_grad_()
        slope = torch.empty_like(result := run()).copy_(torch.from_numpy(np.array(rng.random(result.shape))))
        return lambda: torch.autograd.grad(run(), x, slope)
    return run


def values(result: Any) -> list[np.ndarray]:
    if isinstance(result, tuple):
        return [array for part in result for array in values(part)]
    if isinstance(result, xops.QArray | xops.QType):
        return values(result.data if isinstance(result, xops.QArray) else result.scale)
    if isinstance(result, torch.Tensor):
        return [(result.view(torch.uint8) if result.itemsize == 1 else result).detach().numpy()]
    return [np.asarray(result)]


def agree(ours: Any, theirs: Any) -> bool:
    for x, y in zip(values(ours), values(theirs), strict=True):
        x, y = x.astype(np.float32), y.astype(np.float32)
        largest = np.abs(y).max(initial=1, where=np.isfinite(y))
        if x.shape != y.shape or not np.allclose(x, y, 0, TOLERANCE * largest, equal_nan=True):
            return False
    return True


def seconds(run: Run, duration: float = TIMING_SECONDS) -> float:
    """On one thread it is the processor's time, which other processes disturb less."""
    clock = time.thread_time if xops.get_num_threads() == 1 else time.perf_counter
    times: list[float] = []
    while len(times) < 2 or sum(times) < duration:
        start = clock()
        run()
        times.append(clock() - start)
    return min(times)


def in_turns(runs: dict[str, Run]) -> tuple[float, dict[str, float]]:
    """The best time of the first, and those of the others."""
    turns = [{name: seconds(run) for name, run in runs.items()} for _ in range(TURNS)]
    own, *others = [(name, min(turn[name] for turn in turns)) for name in runs]
    return own[1], dict(others)


def peers(call: Call, way: Way) -> dict[str, tuple[Run, Any]]:
    """Those that can make the call, each with its result."""
    found = {}
    for library in ("numpy", "torch"):
        if (text := getattr(call, library)) and (library == "torch" or way.extra != "backward"):
            with contextlib.suppress(RuntimeError, ValueError):  # torch lacks some dtypes and strides
                run = runner(call, text, library, way.extra)
                found[library] = run, run()
    return found


def as_portable(result: Any, call: Call, way: Way) -> bool:
    """For a call with no peer, or where the peers drift, as NumPy's sums of float16 do."""
    with xops.route("portable"):
        return agree(result, runner(call, call.ours, *way)())


def losses(own: float, others: dict[str, float], way: Way) -> list[str]:
    work = own - (GRADIENT_SECONDS if way.extra == "backward" else PYTHON_SECONDS)
    return [
        f"{theirs / own:.2f}x {name}"
        for name, theirs in others.items()
        if work > theirs * (MOST_OVER_NEIGHBOUR if name == "dense" else LEAST_LOSS)
    ]


def judge(call: Call, way: Way) -> Verdict:
    run = runner(call, call.ours, *way)
    result, rivals, cliffs = run(), peers(call, way), []
    if not any(agree(result, expected) for _, expected in rivals.values()) and not as_portable(
        result, call, way
    ):
        cliffs.append("DIFFERS")
    if "route: portable" in xops.explain(run):
        cliffs.append("portable")

    runs = {"xops": run} | {name: rival for name, (rival, _) in rivals.items()}
    dense = call._replace(arrays={name: array._replace(layout="C") for name, array in call.arrays.items()})
    if dense != call:
        runs["dense"] = runner(dense, dense.ours, *way)
    own, others = in_turns(runs)
    if losses(own, others, way):
        seconds(run, HOT_SECONDS)
        own, others = in_turns(runs)
    cliffs += losses(own, others, way)
    read = sum(np.prod(array.shape) * np.dtype(array.dtype).itemsize for array in call.arrays.values())
    return Verdict(own, int(read) + sum(array.nbytes for array in values(result)), others, cliffs)
