"""Prints each random call that is slower than plain NumPy or eager torch, three times slower than on dense
arrays, or on the portable route. Set XOPS_CPU=x86-64-v3 for AVX2."""

import argparse
import itertools
import time
import warnings
from collections.abc import Iterator

import torch

import xops
from benchmarks.cliffs import fused, ops  # noqa: F401  (they enter their records)
from benchmarks.cliffs.draw import RECORDS, Call, Draw
from benchmarks.cliffs.judge import Way, judge

ELEMENTS = {"small": (1 << 10, 1 << 16), "medium": (1 << 16, 1 << 21), "large": (1 << 22, 1 << 24)}
WITHOUT_OUT = ("argmax_pool", "calibrate", "erf_and_sigmoid", "peek", "unpool")


def drawn(key: str) -> tuple[Call, Way]:
    """`key` is all that a call depends on: its record, its size, the seed and a number."""
    name, size, _, _ = key.split(":")
    call = RECORDS[name](d := Draw(key, *ELEMENTS[size]))
    is_fused, x = "{plain}" in call.setup, call.arrays["x"]
    libraries = [library for library in ("numpy", "torch") if getattr(call, library) or not is_fused]
    if (library := d.choice(libraries)) == "torch":  # it has no negative strides
        flipped = {name: a._replace(layout="C") for name, a in call.arrays.items() if a.layout == "reversed"}
        call = call._replace(arrays=call.arrays | flipped)
    extras = ["", "", ""] + ["out="] * (name not in WITHOUT_OUT)
    if library == "torch" and call.has_gradient and "float" in x.dtype:
        extras += ["backward"] * 2
    return call, Way(library, d.choice(extras))


def described(call: Call, way: Way) -> str:
    text = getattr(call, way.library) if "{plain}" in call.setup else f"{call.setup}; {call.ours}".strip("; ")
    arrays = ", ".join(f"{name}: {array}" for name, array in call.arrays.items())
    return f"{text} | {arrays} | {' '.join(way).strip()}"


def keys(options: argparse.Namespace) -> Iterator[str]:
    names = [name for name in RECORDS if options.k in name]
    end = time.monotonic() + options.seconds
    for number, name in enumerate(itertools.cycle(names)):
        if time.monotonic() > end:
            return
        yield f"{name}:{options.size}:{options.seed}:{number}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cliffs", description=__doc__)
    parser.add_argument("calls", nargs="*", help="repeat these calls of an earlier sweep")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument(
        "-k", default="", help=f"only the records whose name holds this: {', '.join(RECORDS)}"
    )
    parser.add_argument("--size", choices=ELEMENTS, default="medium")
    parser.add_argument("--threads", type=int, default=xops.get_num_threads())
    parser.add_argument("--all", action="store_true", help="print the other calls too")
    options = parser.parse_args()
    xops.set_num_threads(options.threads)
    torch.set_num_threads(options.threads)
    warnings.simplefilter("ignore")

    count = found = 0
    for key in options.calls or keys(options):
        call, way = drawn(key)
        try:
            own, nbytes, others, cliffs = judge(call, way)
            times = ", ".join(f"{name} {theirs * 1e6:.0f}" for name, theirs in others.items())
            figures = f"{own * 1e6:.0f} us, {nbytes / own / 1e9:.1f} GB/s ({times})"
        except Exception as error:
            figures, cliffs = repr(error), ["RAISES"]
        count, found = count + 1, found + bool(cliffs)
        if cliffs or options.all or options.calls:
            print(f"{key} | {', '.join(cliffs) or 'fine'} | {described(call, way)} | {figures}", flush=True)
    print(f"{found} cliffs in {count} calls. To repeat one, give its first word as the argument.")


if __name__ == "__main__":
    main()
