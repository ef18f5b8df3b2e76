"""What xops needs from an array library. As it stands, it serves any that follows the array API."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import array_api_compat
import numpy as np

from xops._ir.element import Unsupported
from xops._ir.program import Allocation, Program, Task
from xops._runtime.dialects import Dialect
from xops._runtime.elements import Elements

if TYPE_CHECKING:
    from xops._ir.dtypes import DType
    from xops._runtime.plans import PortablePlan

# Runs a call's kernels on its packed operands. It returns true if a check failed.
Launch = Callable[[bytes], int]


class Library:
    _dialect: Dialect | None = None

    def __init__(self, name: str) -> None:
        self.name = name

    # Every call asks these, so they must be quick.

    def context(self) -> Hashable:
        """The state of the library that a plan depends on."""
        return self

    def inspect(self, x: Any) -> tuple[Hashable, int]:
        """All about `x` that a plan depends on, and the address of its first element if it has one."""
        return (tuple(x.shape), x.dtype, self.device(x)), 0

    def is_writable(self, x: Any) -> bool:
        return array_api_compat.is_writeable_array(x)

    def is_eager_on_cpu(self, x: Any) -> bool:
        """Whether `x` is in the host's memory and nothing traces the call. Only then is `extended` used."""
        return False

    def extended(self, x: Any, count: int, value: int) -> Any:
        """1-D `x`, followed by `count` times `value`."""
        raise NotImplementedError

    # The portable route.

    def admit(self, x: Any) -> Any:
        """`x` as a plain array that shares its memory, or a `TypeError` if that would lose meaning."""
        return x

    def readable(self, x: Any) -> Any:
        """An admitted input in a form that kernels can read, which may be a copy."""
        return x

    def device(self, x: Any) -> Any:
        """The device of `x`, or None where it is not yet decided."""
        return array_api_compat.device(x)

    def stream(self, like: Any) -> Hashable:
        """The queue that work on `like` now goes to. A copy made on one is not safe to use on another."""
        return None

    def is_concrete(self, x: Any) -> bool:
        """Whether the values of `x`, and of arrays made beside it, can be read and kept."""
        return not array_api_compat.is_lazy_array(x)

    def fixed_integer(self, x: Any) -> int:
        """The integer that `x` holds, for use as an option, which a plan cannot vary."""
        return operator.index(x)

    def is_learned(self, x: Any) -> bool:
        """Whether training may change `x` in place, so that a copy of it would go stale."""
        return False

    def is_recorded(self) -> bool:
        """Whether calls are being recorded in a graph that may be saved, and run without xops."""
        return False

    def is_differentiated(self, x: Any) -> bool:
        """Whether the gradient of what is computed from `x` may be taken."""
        return False

    def own_plan(
        self, portable: PortablePlan, operands: Sequence[Any], outs: Sequence[Any], route: str
    ) -> PortablePlan:
        """The library's own way to run the graph of `portable`, if it has one for this call."""
        return portable

    def elements(self, arrays: Sequence[Any]) -> Elements:
        """The namespace that computes on `arrays`."""
        return Elements(array_api_compat.array_namespace(arrays[0]), self.device(arrays[0]))

    def has(self, dtype: DType, like: Any) -> bool:
        return self.elements([like]).has(dtype)

    def from_host(self, values: Any, like: Any) -> Any:
        """A NumPy array's values, beside `like`."""
        return array_api_compat.array_namespace(like).asarray(values, device=self.device(like))

    def to_host(self, x: Any) -> Any:
        """The values of `x` as a NumPy array, which may share its memory."""
        return np.from_dlpack(x, device="cpu")

    def assign(self, out: Any, values: Any) -> None:
        out[...] = values

    def strides(self, x: Any) -> tuple[tuple[int, ...], bool]:
        """The strides of `x` in bytes, if it has any, and whether its bytes are swapped."""
        return (), False

    # Fused functions.

    def dialect(self, like: Any) -> Dialect:
        """How the library now computes on arrays such as `like`."""
        if self._dialect is None:
            self._dialect = Dialect(array_api_compat.array_namespace(like))
        return self._dialect

    def operator_of(self, function: object) -> str | None:
        """The operator, such as "add" or "iadd", for which the library hands an override this `function`."""
        return None

    def copy(self, x: Any) -> Any:
        return array_api_compat.array_namespace(x).asarray(x, copy=True)

    def copies_at_once(self, x: Any) -> bool:
        """Whether copying a small `x` costs no more than a call of Python, as a GPU's launch does."""
        return False

    def stamp(self, x: Any) -> Hashable | None:
        """Something that changes whenever `x` is written to, or None if the library cannot tell."""
        return None

    # The kernel route.

    def kernels_for(self, arrays: Sequence[Any], forced: bool) -> Device:
        """Raises `Unsupported` unless kernels may touch `arrays`. `forced` is ``route("kernel")``."""
        raise Unsupported(f"xops has no kernels for {self.name} arrays")


class Device(Protocol):
    """What the kernel route needs for the arrays of one library."""

    def compile(self, tasks: Sequence[Task], slots: int, like: Any) -> Launch:
        """Kernels for the processor of `like`, which take `slots` packed operands."""

    def allocator(self, allocation: Allocation, like: Any) -> Callable[[], Any]: ...

    def pointer(self, x: Any, /) -> int: ...

    def mark_written(self, outs: Sequence[Any]) -> None:
        """Tell the library that a kernel is about to change `outs`."""

    def platform_functions(self, programs: Sequence[Program]) -> list[str]:
        """Those that kernels of `programs` call in the platform's maths library, for `explain`."""
