"""The sparse gradient of a table, by way of the probe that `xops._gather.sparse` explains."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor


class Probe(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor) -> Tensor:
        ctx.rows, ctx.shape = rows.reshape(-1), table.shape
        return table.new_full((), -0.0).expand(rows.shape + table.shape[1:])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        rows, values = ctx.rows, gradient.reshape(len(ctx.rows), *ctx.shape[1:]).contiguous()
        if len(rows) and rows.min() < 0:  # an optimizer would step a row whose gradient is zero
            kept = (rows >= 0).nonzero()[:, 0]
            rows, values = rows[kept], values.index_select(0, kept)
        return torch.sparse_coo_tensor(rows[None], values, ctx.shape, check_invariants=False), None
