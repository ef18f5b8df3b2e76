"""Kernels for NEON and AVX2 work on whole vectors. Their code is read, so any processor can check that."""

import re

import numpy as np
import pytest

import xops
from tests.safety.processes import isolated
from xops_backends.codegen import targets
from xops_backends.codegen.machine import Machine
from xops_backends.cpu import jit, launch

MACHINES = {
    "NEON": Machine("aarch64-unknown-linux-gnu", "generic", frozenset({"neon"})),
    "AVX2": Machine("x86_64-unknown-linux-gnu", "x86-64-v3", jit.LEVELS["x86-64-v3"]),
}
# Moves of a single byte or 16-bit lane. A strided tail once took 60 of them.
LANE_MOVES = {"NEON": r"(?:ld1|st1)\s+\{ v\d+\.[bh] \}\[", "AVX2": r"vp(?:insr|extr)[bw]"}
MOST_LANE_MOVES = 4

GREY, RGB = np.zeros((301, 403), "uint8"), np.zeros((301, 403, 3), "uint8")
BLUR = {"weights": ((1, 4, 6, 4, 1),) * 2, "axes": (0, 1), "stride": 1, "dtype": "uint8"}


def gamma(x):
    return xops.cast(xops.cast(x, "float32") ** 0.45, "uint8")


# For each call, an instruction that its kernels have on NEON, and one on AVX2.
CALLS = {
    "cast": (lambda: xops.cast(GREY.view("int8")[:, :77], "float32"), r"scvtf\s+v", "vcvtdq2ps"),
    "table": (lambda: xops.broadcast(gamma, GREY), r"tbl\s.*v\d+\.16b, v\d+\.16b, v\d+\.16b \}", "vpshufb"),
    "pool": (lambda: xops.pool(GREY, "max", (2, 2)), r"umax\s+v", "vpmaxub"),
    "pool of pixels": (lambda: xops.pool(RGB, "max", 3, stride=2, axes=(0, 1)), r"umax\s+v", "vpmaxub"),
    "blur": (lambda: xops.pool(RGB, "mean", **BLUR), r"mla\s+v\d+\.8h", "vpmullw"),
    "median": (lambda: xops.pool(GREY, "median", (3, 3), stride=1, dtype="uint8"), r"umin\s+v", "vpminub"),
    "bags": (lambda: xops.gather_reduce(GREY, np.zeros((99, 5), int), "max"), r"umax\s+v", "vpmaxub"),
    "warp": (lambda: xops.sample(RGB, np.zeros((99, 99, 2), "float32")), r"fmul\s+v", "vmulps"),
    # It keeps a way for columns that lie far apart, and that way moves lanes.
    "resize": (lambda: xops.resize(RGB, (200, 300), axes=(0, 1)), r"tbl\s", r"vpshufb\s+%ymm"),
}


def check_code(name):
    machine, sources = MACHINES[name], []
    jit.host = lambda: machine
    launch.loaded = lambda text: sources.append(text) or (0, None, None, None)
    launch.launcher = lambda team: lambda *_: 0
    for case, (call, *instructions) in CALLS.items():
        sources.clear()
        with xops.route("kernel"):
            call()
        emit = targets.target_machine(machine).emit_assembly
        assembly = "\n".join(emit(targets.optimised(text, machine)) for text in sources)
        assert re.search(instructions[list(MACHINES).index(name)], assembly), case
        assert not re.search(r"memcpy|call void @defined", "".join(sources)), case  # a loop over the lanes
        if case != "resize":
            assert len(re.findall(LANE_MOVES[name], assembly)) <= MOST_LANE_MOVES, case


@pytest.mark.parametrize("name", MACHINES)
def test_no_kernel_moves_its_lanes_one_by_one(name):
    isolated(check_code, name)
