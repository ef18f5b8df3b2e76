"""The compiler's part of ``python -m xops``."""

from __future__ import annotations

from collections.abc import Iterator

from xops_backends.codegen import compiler


def about_the_compiler() -> Iterator[str]:
    if reason := compiler.why_missing():
        yield f"no kernels, so every op takes the portable route: {reason}"
        return
    import llvmlite.binding

    from xops_backends.cpu import jit

    machine = jit.host()
    yield f"llvmlite {llvmlite.__version__}, LLVM {'.'.join(map(str, llvmlite.binding.llvm_version_info))}"
    yield f"cpu: {machine.cpu} ({machine.triple}), {8 * machine.vector_bytes}-bit vectors"
