"""What the libraries whose arrays get kernels have in common."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from xops._runtime.library import Device, Library
from xops._runtime.typing import Native
from xops_backends.codegen import compiler


class CompiledLibrary(Library[Native], Device[Native]):
    def kernels_for(self, arrays: Sequence[Native], forced: bool) -> Device[Native]:
        compiler.check()  # first, since removing any other obstacle would not help
        self.check_arrays(arrays, forced)
        return self

    def fused_context(self, like: Native) -> Hashable | None:
        return self.dialect(like)

    def check_arrays(self, arrays: Sequence[Native], forced: bool) -> None:
        """Raise `Unsupported` unless kernels may touch `arrays`."""

    def mark_written(self, outs: Sequence[Native]) -> None:
        pass
