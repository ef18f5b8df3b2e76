"""What xops needs from an array library. As it stands, it serves any that follows the array API."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, SupportsIndex

import array_api_compat
import numpy as np

from xops._ir.dtypes import DType, uint8
from xops._ir.element import Unsupported
from xops._ir.graph import Shape
from xops._ir.program import Allocation, Task
from xops._runtime.dialects import Dialect
from xops._runtime.elements import Elements
from xops._runtime.typing import Native

if TYPE_CHECKING:
    from xops._runtime.plans import PortablePlan

Sizes = tuple[int, ...]  # the shape and then the strides of an array, or of each array of a call
Words = list[float]  # what a kernel gets for each operand, out and allocation: an address, or a number
# Runs the kernels that `Device.compile` gave on packed words. It returns true if a check failed.
Launch = Callable[[Any, bytes], int]
# Makes the array that a `Dense` describes, and adds its address to the words.
Allocate = Callable[[tuple[Shape, DType, Shape, Shape, int, bool], Words], Native]


class Dense(NamedTuple):
    """An `Allocation` with all that follows from it, since a tape computes that sooner than a property."""

    shape: Shape
    dtype: DType
    strides: Shape
    steps: Shape  # the strides in elements
    nbytes: int
    is_row_major: bool

    @staticmethod
    def of(allocation: Allocation) -> Dense:
        (shape, dtype, order), steps = allocation, allocation._replace(dtype=uint8).strides
        strides = tuple([step * dtype.itemsize for step in steps])
        return Dense(shape, dtype, strides, steps, allocation.nbytes, list(order) == sorted(order))


class Library(Generic[Native]):
    _dialect: Dialect | None = None
    takes_over_numpy = False  # whether a call whose `x` is NumPy's moves to this library

    def __init__(self, name: str) -> None:
        self.name = name

    # Every call asks these, so they must be quick.

    def context(self) -> Hashable:
        """The state of the library that a plan depends on."""
        return self

    def inspect(self, x: Native) -> tuple[Hashable, Sizes, int]:
        """All about `x` that a plan depends on, and the address of its first element if it has one.

        Its shape and strides come apart from the rest if a plan can be replayed for other ones.
        """
        return (tuple(x.shape), x.dtype, self.device(x)), (), 0

    def is_writable(self, x: Native) -> bool:
        return array_api_compat.is_writeable_array(x)

    # The portable route.

    def admit(self, x: Native) -> Native:
        """`x` as a plain array that shares its memory, or a `TypeError` if that would lose meaning."""
        return x

    def readable(self, x: Native) -> Native:
        """An admitted input in a form that kernels can read, which may be a copy."""
        return x

    def device(self, x: Native) -> Hashable:
        """The device of `x`, or None where it is not yet decided."""
        return array_api_compat.device(x)

    def stream(self, like: Native) -> Hashable:
        """The queue that work on `like` now goes to. A copy made on one is not safe to use on another."""
        return None

    def is_concrete(self, x: Native) -> bool:
        """Whether the values of `x`, and of arrays made beside it, can be read and kept."""
        return not array_api_compat.is_lazy_array(x)

    def fixed_integer(self, x: SupportsIndex) -> int:
        """The integer that `x` holds, for use as an option, which a plan cannot vary."""
        return operator.index(x)

    def is_learned(self, x: Native) -> bool:
        """Whether training may change `x` in place, so that a copy of it would go stale."""
        return False

    def is_recorded(self) -> bool:
        """Whether calls are being recorded in a graph that may be saved, and run without xops."""
        return False

    def is_differentiated(self, x: Native) -> bool:
        """Whether the gradient of what is computed from `x` may be taken."""
        return False

    def watched(self, x: Native) -> Native | None:
        """`x` with no copy, but its gradient raises if `x` has changed by then. None if that cannot be."""
        return None

    def has_sparse_gradient(self, x: Native) -> bool:
        """Whether the table `x` can have a `probe`, and has a method `detach`."""
        return False

    def probe(self, x: Native, rows: Native) -> tuple[Native, Native]:
        """A row of -0.0 for -1 and for each distinct one of `rows`, and for each of `rows` which is its own.

        Their gradients go to those rows of `x`.
        """
        raise NotImplementedError

    def own_plan(
        self,
        portable: PortablePlan,
        operands: Sequence[Native | float | None],
        outs: Sequence[Native],
        route: str,
    ) -> PortablePlan:
        """The library's own way to run the graph of `portable`, if it has one for this call."""
        return portable

    def elements(self, arrays: Sequence[Native]) -> Elements[Native]:
        """The namespace that computes on `arrays`."""
        return Elements(array_api_compat.array_namespace(arrays[0]), self.device(arrays[0]))

    def has(self, dtype: DType, like: Native) -> bool:
        return self.elements([like]).has(dtype)

    def from_host(self, values: np.ndarray, like: Native) -> Native:
        """A NumPy array's values, beside `like`."""
        return array_api_compat.array_namespace(like).asarray(values, device=self.device(like))

    def share_host(self, values: np.ndarray, like: Native) -> Native | None:
        """`from_host` with no copy, if the library can do that."""
        return None

    def to_host(self, x: Any) -> np.ndarray:
        """The values of `x` as a NumPy array, which may share its memory."""
        return np.from_dlpack(x, device="cpu")

    def assign(self, out: Native, values: Native) -> None:
        out[...] = values

    def strides(self, x: Native) -> tuple[tuple[int, ...], bool]:
        """The strides of `x` in bytes, if it has any, and whether its bytes are swapped."""
        return (), False

    def stride_unit(self, x: Native) -> int:
        """The bytes in which `inspect` counts the strides of `x`."""
        return 1

    # Fused functions.

    def dialect(self, like: Native) -> Dialect:
        """How the library now computes on arrays such as `like`."""
        if self._dialect is None:
            self._dialect = Dialect(array_api_compat.array_namespace(like))
        return self._dialect

    def fused_context(self, like: Native) -> Hashable | None:
        """The state that a function's trace depends on. None if the function has to run at every call."""
        return None

    def method_called(self, x: object, name: str) -> object:
        """The method `name` of `x`, or one that the library is sure to call in its place."""
        return getattr(x, name, None)

    def operator_of(self, function: object) -> str | None:
        """The operator, such as "add" or "iadd", for which the library hands an override this `function`."""
        return None

    def copy(self, x: Native) -> Native:
        return array_api_compat.array_namespace(x).asarray(x, copy=True)

    def copies_at_once(self, x: Native) -> bool:
        """Whether copying a small `x` costs no more than a call of Python, as a GPU's launch does."""
        return False

    def stamp(self, x: Native) -> Hashable | None:
        """Something that changes whenever `x` is written to, or None if the library cannot tell."""
        return None

    # The kernel route.

    def kernels_for(self, arrays: Sequence[Native], forced: bool) -> Device[Native]:
        """Raises `Unsupported` unless kernels may touch `arrays`. `forced` is ``route("kernel")``."""
        raise Unsupported(f"xops has no kernels for {self.name} arrays")


class Device(Protocol[Native]):
    """What the kernel route needs for the arrays of one library."""

    def compile(self, tasks: Sequence[Task], slots: int, like: Native) -> tuple[Any, list[Allocation]]:
        """Kernels for the processor of `like`, and any arrays that they take after `slots` operands."""

    # These two serve every call on that processor, and must not keep `like`.

    def launcher(self, like: Native) -> Launch: ...

    def allocator(self, like: Native) -> Allocate[Native]: ...

    def mark_written(self, outs: Sequence[Native]) -> None:
        """Tell the library that a kernel is about to change `outs`."""
