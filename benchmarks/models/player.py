"""A peer's process. All peers run the same functions, which are written as a torch user writes them."""

import sys
from time import perf_counter

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks import worker


def softmax(scores):
    return torch.softmax(scores, dim=-1)


def rms_norm(x, weight):
    variance = x.pow(2).mean(-1, keepdim=True)
    return weight * (x * torch.rsqrt(variance + 1e-6))


def rotary_embedding(q, cos, sin):
    first, second = q.chunk(2, dim=-1)
    return q * cos + torch.cat((-second, first), dim=-1) * sin


def swiglu(gate, up):
    return F.silu(gate) * up


def layer_norm(x, weight, bias):
    return F.layer_norm(x, x.shape[-1:], weight, bias)


FUNCTIONS = {f.__name__: f for f in (softmax, rms_norm, rotary_embedding, swiglu, layer_norm)}


def wrapped(function, peer: str):
    if peer == "torch.compile":
        torch.compiler.reset()  # so that each shape gets code of its own
        return torch.compile(function, fullgraph=True, dynamic=False)
    if peer == "xops-torch":
        import xops

        return xops.fuse(function)
    return function


class Session(worker.Session):
    def prepare(self, function: str, shapes: list, learned: int) -> tuple[list[np.ndarray], float]:
        """The first `learned` operands get gradients. Each result is scaled so that its largest is 1."""
        torch.manual_seed(0)
        operands = [torch.randn(shape, requires_grad=number < learned) for number, shape in enumerate(shapes)]
        run, seed, leaves = (
            wrapped(FUNCTIONS[function], self.name),
            torch.randn(shapes[0]),
            operands[:learned],
        )

        def step():
            result = run(*operands)
            return result, *torch.autograd.grad(result, leaves, seed)

        self.call = step if learned else lambda: (run(*operands),)
        self.peer = torch.cpu  # for its `synchronize`
        start = perf_counter()
        results = self.call()
        elapsed = perf_counter() - start
        return [(x / x.abs().max()).numpy(force=True) for x in results], elapsed


if __name__ == "__main__":
    worker.serve(Session(*sys.argv[1:]))
