"""``mode="raise"`` and the other checks, where torch hides the values: under `vmap` or a tracer.

The check becomes an op of its own, which raises when it runs on real tensors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

import torch

from xops._ir.windows import LARGEST
from xops_backends.libraries.torch.elements import TorchElements
from xops_backends.libraries.torch.private import is_functional

if TYPE_CHECKING:
    from torch._functorch.autograd_function import VmapInfo

    from xops._ir.graph import Require

# An op's arguments cannot be functions. A traced graph may outlive its entry, or this process.
_errors: WeakValueDictionary[str, Callable[..., Exception]] = WeakValueDictionary()

_FAILURES = {
    "mode": "an index is out of range",
    "indices": "an index is out of range",
    "offsets": "offsets decrease or pass the end of the indices",
    "overflow": "a value does not fit its dtype",
}


class HiddenElements(TorchElements):
    is_traced = True

    def checks_at_once(self) -> bool:
        return False

    def largest(self, counts: torch.Tensor, bound: int) -> int:
        if isinstance(bound, torch.SymInt):
            from torch.fx.experimental.symbolic_shapes import statically_known_true  # slow to import

            limits = [(1 << bits) - 1 for bits in range(1, LARGEST.bit_length())]
            return next((limit for limit in limits if statically_known_true(bound <= limit)), limits[-1])
        return int(bound)  # a size is a tensor under jit.trace

    def reduced_along(self, x: torch.Tensor, how: str, axis: int) -> torch.Tensor:
        return getattr(x, how)(axis, keepdim=True).to(x.dtype)

    def reduced_at(
        self, start: torch.Tensor, x: torch.Tensor, groups: torch.Tensor, how: str, axis: int
    ) -> torch.Tensor:
        if how == "sum":
            return start.index_add(axis, groups, x)
        places = groups[(..., *[None] * (x.ndim - axis - 1))].expand(x.shape)
        return start.scatter_reduce(axis, places, x, how)

    def run_of_each(self, first: torch.Tensor, entries: int) -> torch.Tensor:
        starts = first.new_zeros(entries + 1).index_add(0, first, torch.ones_like(first))
        return starts.cumsum(0).index_select(0, self.arange(entries)) - 1

    def require(
        self, requirement: Require, value: torch.Tensor, ok: torch.Tensor, *witnesses: torch.Tensor
    ) -> torch.Tensor:
        if torch.compiler.is_exporting() and not is_functional():  # the program then needs no xops
            failure = _FAILURES.get(requirement.argument, f"the check of {requirement.argument} failed")
            torch._assert_async(ok.all(), f"xops: {failure}; an eager call says where")
            return value
        key = f"{requirement.error.__qualname__} at {id(requirement.error):#x}"
        _errors[key] = requirement.error
        passed = torch.ops.xops.require(ok, [x.detach() for x in witnesses], requirement.argument, key)
        return self.where(passed, value, torch.zeros_like(value))  # a compiler drops an unused op


def _require(ok: torch.Tensor, witnesses: list[torch.Tensor], argument: str, key: str) -> torch.Tensor:
    if not ok.all():
        position, values = TorchElements(ok.device, False).first_failure(ok, *witnesses)
        if error := _errors.get(key):
            raise error(position, *values)
        raise ValueError(f"xops: the check of {argument} failed at position {position}, for {values}")
    return ok.new_ones(())


def _require_batch(
    info: VmapInfo,
    dims: tuple[int | None, list[int | None], None, None],
    ok: torch.Tensor,
    witnesses: list[torch.Tensor],
    argument: str,
    key: str,
) -> tuple[torch.Tensor, None]:
    ok, *witnesses = (
        x.expand(info.batch_size, *x.shape) if dim is None else x.movedim(dim, 0)
        for x, dim in zip([ok, *witnesses], [dims[0], *dims[1]])
    )
    return torch.ops.xops.require(ok, witnesses, argument, key), None


torch.library.define("xops::require", "(Tensor ok, Tensor[] witnesses, str argument, str key) -> Tensor")
torch.library.impl("xops::require", "default", _require)
torch.library.register_fake("xops::require", lambda ok, *rest: ok.new_empty(()))
torch.library.register_vmap("xops::require", _require_batch)
