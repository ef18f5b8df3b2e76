"""Compiled code works wherever the system maps it."""

import ctypes
import mmap
import platform

import numpy as np
import pytest

import xops
from tests.safety import scenarios
from tests.safety.differential import Comparison
from tests.safety.large_cases import FAMILIES
from tests.safety.processes import isolated, linux_only
from xops_backends.codegen import targets
from xops_backends.cpu import jit

GAP = 5 << 30  # more than a 32-bit offset spans, on x86-64 and on aarch64
MACH_O = b"\xcf\xfa\xed\xfe"
LIBSYSTEM = ("calloc", "malloc", "free", "memcpy", "memmove", "memset", "bzero", "__bzero", "sched_yield")


def leave_free_pages_far_apart(count):
    """The next `count` pages that are mapped will lie a `GAP` away from all later ones."""
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_size_t
    libc.munmap.argtypes = [ctypes.c_size_t, ctypes.c_size_t]

    def reserve(nbytes):
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        return libc.mmap(None, ctypes.c_size_t(nbytes), 0, flags, -1, ctypes.c_long(0))

    start = reserve(GAP)
    for _ in range(100_000):
        if reserve(mmap.PAGESIZE) < start:  # Linux takes the highest hole first, so those above are full
            break
    libc.munmap(start + GAP - count * mmap.PAGESIZE, count * mmap.PAGESIZE)


def compile_across_a_gap(like_windows):
    if like_windows:
        jit.links_in_one_block = targets.links_in_one_block = lambda machine: False
    x = np.linspace(1, 2, 64)
    xops.cast(x, "int8")
    xops.set_num_threads(1)
    scenarios.check()
    # With constants, and then with calls to the C library too.
    for pages, function in enumerate([np.exp, np.tanh, lambda x: np.sin(x) ** np.log(x)], 1):
        leave_free_pages_far_apart(pages)
        np.testing.assert_allclose(xops.broadcast(function, x), function(x), rtol=1e-13)
    xops.set_num_threads(2)
    leave_free_pages_far_apart(1)
    assert scenarios.threads_started_by(scenarios.check) == 1


@linux_only
@pytest.mark.parametrize("like_windows", [False, True], ids=["this system's linker", "Windows' linker"])
def test_code_and_constants_may_be_mapped_far_apart(like_windows):
    isolated(compile_across_a_gap, like_windows)


def compile_for_macos():
    jit.llvm.get_process_triple = lambda: f"{platform.machine()}-apple-darwin22.0.0"
    compile_across_a_gap(like_windows=False)
    assert not jit.links_in_one_block(jit.host())


@linux_only
def test_a_macos_that_refuses_jitlink_gets_the_older_linker():
    """Linux lacks the same hooks as such a macOS, and can run its code."""
    isolated(compile_for_macos)


def address_in_libc(name):
    return ctypes.cast(ctypes.CDLL(None)[name], ctypes.c_void_p).value


def run_every_family(seed):
    comparison = Comparison()
    for family in FAMILIES:
        comparison.check(family, seed)
    xops.set_num_threads(2)
    scenarios.check()


def run_as_macos(seed):
    """Linux's JITLink takes Mach-O objects too. Their names begin with an underscore."""
    linker = jit._linker(0)
    jit.llvm.get_process_triple = lambda: f"{platform.machine()}-apple-darwin24.0.0"
    jit.host.cache_clear()
    jit._linker, targets.links_in_one_block = lambda _: linker, lambda _: True

    class Library(jit.llvm.JITLibraryBuilder):
        def add_object_img(self, image):
            assert image.startswith(MACH_O)
            return super().add_object_img(image)

        def add_current_process(self):
            for name in LIBSYSTEM:
                self.import_symbol(f"_{name}", address_in_libc(name.lstrip("_")))
            return self

    def load(text, exports, load=jit.load, **options):
        code = load(text, [f"_{name}" for name in exports], **options)
        return {"to keep it loaded": code, **{name: code[f"_{name}"] for name in exports}}

    jit.llvm.JITLibraryBuilder, jit.load = Library, load
    run_every_family(seed)


@linux_only
@pytest.mark.system
def test_the_objects_of_macos_link_and_run(seeds):
    isolated(run_as_macos, seeds[0])


def run_as_windows_on_arm(seed):
    jit.llvm.get_process_triple = lambda: "aarch64-pc-windows-msvc"
    jit.llvm.get_host_cpu_name = lambda: "oryon-1"

    class Library(jit.llvm.JITLibraryBuilder):
        def add_current_process(self):
            return (
                super().add_current_process().import_symbol("SwitchToThread", address_in_libc("sched_yield"))
            )

    jit.llvm.JITLibraryBuilder = Library
    run_every_family(seed)


@linux_only
@pytest.mark.skipif(platform.machine() != "aarch64", reason="needs an Arm processor")
@pytest.mark.system
def test_the_objects_of_windows_on_arm_link_and_run(seeds):
    isolated(run_as_windows_on_arm, seeds[0])


@pytest.mark.rows("numpy-kernel")
@pytest.mark.system
def test_a_kernel_with_several_sections_of_constants_loads(backend):
    """LLVM's loader for COFF ends the process on this one."""
    backend.check(xops.pool(np.ones((40, 41), "uint8"), "sum", (5, 5)), np.full((8, 8), 25, "uint64"))
