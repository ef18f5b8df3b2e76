"""The sparse gradient of a table, by way of the probe that `xops._gather.sparse` explains."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from xops import _forks
from xops._runtime.library import Launch
from xops_backends.libraries.torch.private import after_backward, plain_apply


def probe_of(table: Tensor, rows: Tensor, launcher: Launch | None) -> tuple[Tensor, Tensor]:
    """See `Library.probe`. There is a `launcher` if the CPU's kernels may run."""
    listed = rows.reshape(-1).contiguous()
    distinct, numbers = _by_kernel(listed, len(table), launcher) if launcher else _by_sorting(listed)
    return _probe(table, distinct), numbers.view(rows.shape)


def _by_kernel(rows: Tensor, size: int, launcher: Launch) -> tuple[Tensor, Tensor]:
    number = _forks.imported("xops_backends.cpu.distinct").number
    numbers, found = torch.empty_like(rows), rows.new_empty(len(rows) + 1)
    number(launcher, rows.data_ptr(), numbers.data_ptr(), found.data_ptr(), len(rows), size)
    return found[1 : 1 + int(found[0])], numbers


def _by_sorting(rows: Tensor) -> tuple[Tensor, Tensor]:
    found, numbers = torch.cat([rows.new_full((1,), -1), rows]).unique(return_inverse=True)
    return found[1:], numbers[1:]


class _Probe(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor) -> Tensor:
        ctx.rows, ctx.shape, ctx.leaf = rows, table.shape, table if table.is_leaf else None
        return table.new_full((), -0.0).expand(1 + len(rows), *table.shape[1:])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        rows, values = ctx.rows.clone()[None], gradient[1:].contiguous()  # the gradient's owner may change it
        if ctx.leaf is not None:
            after_backward(functools.partial(_mark_coalesced, ctx.leaf, rows))
        return torch.sparse_coo_tensor(
            rows, values, ctx.shape, is_coalesced=True, check_invariants=False
        ), None


_probe = plain_apply(_Probe)


def _mark_coalesced(table: Tensor, rows: Tensor) -> None:
    """Autograd drops the mark when a leaf takes a gradient over, and optimizers would then sort it."""
    gradient = table.grad
    if gradient is not None and gradient.is_sparse and gradient._indices().is_set_to(rows):
        gradient._coalesced_(True)
