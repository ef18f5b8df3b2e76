"""torch, eager and compiled."""

import torch
import torch.nn.functional as F

from benchmarks.jobs.sampling import scaled
from benchmarks.peers.base import Spelling, Unsupported
from benchmarks.peers.with_torch import OnTensors


def _for_each_column(places, updates):
    return places[:, None].expand(updates.shape) if updates.ndim > 1 else places


class Trains(OnTensors):
    def embedding_step(self, optimizer):
        optimizers = []

        def learned(table):
            optimizers.append(getattr(torch.optim, optimizer)([table.requires_grad_()], lr=0.25))
            return table

        def step(table, ids, offsets, gradient):
            table.grad = None
            self.sparse_bags(table, ids, offsets).backward(gradient)
            optimizers[0].step()
            return table

        return Spelling(step, learned, torch.Tensor.detach)


class Torch(Trains):
    """For rows, `scatter_add` at an expanded index sorts it, and so uses every core."""

    def warp(self, axis, method):
        if axis != 2:
            raise Unsupported("channels last")
        grid = (self.array(self.operands[1]) / (torch.tensor(self.shape[2:]) - 1) * 2 - 1).flip(-1)[None]
        return lambda x, _: F.grid_sample(x, grid, align_corners=True)

    def resize(self, axes, scale, method):
        if axes != (2, 3):
            raise Unsupported("channels last")
        size = scaled(self.shape, axes, scale)
        return lambda x: F.interpolate(x, size, mode="bilinear", antialias=method == "antialias")

    def scatter(self, op, in_place=False):
        if op == "set":
            assign = torch.Tensor.scatter_ if in_place else torch.scatter  # `index_copy` keeps no order
            return lambda x, places, updates: assign(x, 0, _for_each_column(places, updates), updates)
        how = {"max": "amax"}.get(op, op)
        return lambda x, places, updates: x.scatter_reduce(0, _for_each_column(places, updates), updates, how)

    def scatter_elements(self):
        return lambda x, places, updates: x.scatter_add(1, places, updates)

    def messages(self, op):
        def messages(x, source, target):
            rows = x.index_select(0, source)
            places, result = _for_each_column(target, rows), torch.zeros_like(x)
            if op == "max":
                return result.scatter_reduce_(0, places, rows, "amax", include_self=False)
            result.scatter_add_(0, places, rows)
            return result if op == "sum" else result / target.bincount(minlength=len(x)).clamp(1)[:, None]

        return messages

    def sparse_bags(self, table, ids, offsets):
        return F.embedding_bag(ids, table, offsets, mode="sum", sparse=True)


class IndexAdd(OnTensors):
    """torch's other spelling of a sum of rows."""

    def scatter(self, op, in_place=False):
        if op != "sum":
            raise Unsupported
        return lambda x, places, updates: x.index_add(0, places, updates)


class Compiled(Torch):
    def compile(self, function):
        torch.compiler.reset()
        return torch.compile(function, dynamic=False)

    def scatter(self, op, in_place=False):
        if op == "set":
            raise Unsupported("any one of the updates of a place may win")
        return super().scatter(op)

    def embedding_step(self, optimizer):
        raise Unsupported("a compiled graph has no sparse gradient")
