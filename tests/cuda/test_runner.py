"""The PTX runner itself: what it computes, and what it catches."""

import struct

import ml_dtypes
import numpy as np
import pytest

from tests.cuda.ptx.opcodes import Fault
from tests.cuda.ptx.parser import UnknownPtx
from tests.cuda.ptx.runner import Kernel

pytestmark = [pytest.mark.rows("cuda-host"), pytest.mark.no_kernel, pytest.mark.usefixtures("backend")]
THREADS = 64
# Thread %r0 of the grid has its own word at %own, which it has read into %x. %all is the first thread's.
TEMPLATE = """
.visible .entry kernel(.param .u64 words) {
    .reg .b64 %all, %own, %x, %y;
    .reg .b32 %r<2>;
    .shared .align 8 .b8 common[512];
    ld.param.u64 %all, [words];
    mad.lo.u32 %r0, %ctaid.x, %ntid.x, %tid.x;
    mad.wide.u32 %own, %r0, 8, %all;
    ld.global.u64 %x, [%own];
    BODY
    ret;
}"""


def run(body, values=None):
    """The outcome, and the words afterwards."""
    words = np.array(range(THREADS) if values is None else values, "uint64")
    start, threads = words.ctypes.data, min(len(words), THREADS)
    kernel = Kernel(TEMPLATE.replace("BODY", body), "kernel")
    span = start, start + words.nbytes
    return kernel.run(struct.pack("Q", start), len(words) // threads, threads, [span]), words


def results(body, values=None):
    outcome, words = run(f"{body} st.global.u64 [%own], %y;", values)
    assert not outcome.fault
    return words


@pytest.mark.parametrize(
    ("instruction", "expected"),
    [
        ("cvt.rzi.s32.f32 %y, 0f7FC00000", 0),  # NaN
        ("cvt.rzi.u64.f32 %y, 0f7FC00000", 2**63),
        ("cvt.rzi.u8.f64 %y, 0d4072C00000000000", 255),  # 300
        ("cvt.rzi.s64.f64 %y, 0d43DFFFFFFFFFFFFF", 2**63 - 1024),
        ("cvt.rn.f32.u64 %y, 0x8000008000000001", 0x5F000001),  # just past a tie, which a double would hide
        ("cvt.rz.f16.f32 %y, 0f47C35000", 0x7BFF),  # 100,000
        ("add.rp.f32 %y, 0f3F800000, 0f00000001", 0x3F800001),
        ("add.rp.ftz.f32 %y, 0f3F800000, 0f00000001", 0x3F800000),
        ("fma.rn.f32 %y, 0f3F800001, 0f3F7FFFFE, 0fBF800000", 0xA8800000),  # (1 + e)(1 - e) - 1
        ("neg.f32 %y, 0f7FC00001", 0x7FFFFFFF),
        ("max.f32 %y, 0f7FC00000, 0f3F800000", 0x3F800000),
        ("max.NaN.f32 %y, 0f7FC00000, 0f3F800000", 0x7FFFFFFF),
        ("min.f32 %y, 0f00000000, 0f80000000", 0x80000000),
        ("copysign.f32 %y, 0f80000000, 0f3F800000", 0xBF800000),
        ("shl.b32 %y, 1, 32", 0),
        ("shr.s64 %y, -4, 64", 2**64 - 1),
        ("mul.hi.s64 %y, -1, 2", 2**64 - 1),
        ("mul.hi.u64 %y, -1, 2", 1),
        ("rem.s64 %y, 0x8000000000000000, -1", 0),
        ("bfe.s64 %y, 0xF00, 8, 4", 2**64 - 1),
        ("prmt.b32 %y, 0x80332211, 0x77665544, 0xB740", 0xFF774411),
        ("min.s16x2 %y, 0x0001FFFF, 0x00020003", 0x0001FFFF),
    ],
)
def test_corners_of_the_isa(instruction, expected):
    assert results(f"{instruction};", [0]).tolist() == [expected]


@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_halves_convert_as_in_numpy(name, dtype):
    every, rng = np.arange(2**16, dtype="uint16"), np.random.default_rng(0)
    with np.errstate(all="ignore"):
        widened = every.view(dtype).astype("float32")
        found = results(f"cvt.f32.{name} %y, %x;", every).astype("uint32").view("float32")
        np.testing.assert_array_equal(found, widened)
        singles = widened.view("uint32") + rng.choice([0, 0xFFF, 0x1000, 0x7FFF, 0x8000, 0x8001], 2**16)
        found = results(f"cvt.rn.{name}.f32 %y, %x;", singles).astype("uint16").view(dtype)
        rounded = singles.astype("uint32").view("float32").astype(dtype)
        np.testing.assert_array_equal(found.astype("float32"), rounded.astype("float32"))


def test_threads_run_in_a_scrambled_order():
    turns = results("atom.global.add.u64 %y, [%all+504], 1; setp.eq.u32 %r1, %r0, 63; @%r1 ret;")[:-1]
    assert len(set(turns)) == len(turns)
    assert 0.1 < np.mean(turns[1:] > turns[:-1]) < 0.9


def test_barriers_and_shuffles_wait_for_other_threads():
    mirrored = """mad.lo.u32 %r1, %r0, 8, common; st.shared.u64 [%r1], %x; bar.sync 0;
        mad.lo.s32 %r1, %r0, -8, common; ld.shared.u64 %y, [%r1+504];"""
    assert results(mirrored).tolist() == list(reversed(range(THREADS)))
    assert results("shfl.sync.bfly.b32 %y, %x, 1, 31, -1;").tolist() == [n ^ 1 for n in range(THREADS)]


def test_an_inner_scope_hides_a_register():
    assert results("{ .reg .b64 %x; mov.b64 %x, 9; } mov.b64 %y, %x;", [7]).tolist() == [7]


@pytest.mark.parametrize(
    ("instruction", "fault"),
    [
        ("st.global.u64 [%all], 5", Fault.NONE),
        ("st.global.u64 [%all], %x", Fault.RACE),
        ("ld.global.u64 %y, [%own+8]", Fault.OUTSIDE),
        ("st.global.u8 [%all+-1], 0", Fault.OUTSIDE),
        ("ld.shared.u8 %y, [common+512]", Fault.OUTSIDE),
        ("ld.global.u32 %y, [%all+2]", Fault.MISALIGNED),
        ("ld.global.v2.u32 {%x, %y}, [%all+4]", Fault.MISALIGNED),
    ],
)
def test_faults(instruction, fault):
    outcome, _ = run(f"{instruction};")
    assert outcome.fault == fault
    assert not fault or outcome.instruction == instruction


@pytest.mark.parametrize(
    "statement",
    [
        "vote.all.pred %y, %x",
        "popc.f32 %y, %x",
        "add.magic.s32 %y, 1, 2",
        "mov.u32 %y, %tid.y",
        ".tex .u64 t",
    ],
)
def test_what_it_does_not_know_is_an_error(statement):
    with pytest.raises(UnknownPtx):
        run(f"{statement};")
