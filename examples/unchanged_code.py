"""NumPy preprocessing and a torch block, written with no thought of xops, go through `fuse` as they are."""

import importlib.util

import numpy as np

import xops

MEAN, SPREAD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def preprocess(frame):
    """A BGR frame becomes a padded and normalised RGB batch of one, with channels first."""
    image = np.asarray(frame, dtype=np.float32)[..., ::-1] / 255.0
    image[image > 0.98] = 0.98
    image = np.pad((image - MEAN) / SPREAD, ((8, 8), (0, 0), (0, 0)))
    return np.expand_dims(image.transpose(2, 0, 1), 0)


def torch_block():
    import torch
    import torch.nn.functional as F

    class GatedHeads(torch.nn.Module):
        """All that lies between two matrix products: a gate, an RMS norm and a rotary embedding."""

        def __init__(self, heads, width):
            super().__init__()
            self.heads = heads
            self.weight = torch.nn.Parameter(torch.ones(width))

        def forward(self, x, angles):
            batch, length, _ = x.shape
            gate, up = x.chunk(2, dim=-1)
            h = (F.silu(gate) * up).view(batch, length, self.heads, -1).float()
            h = self.weight * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)
            first, second = h.chunk(2, dim=-1)
            turned = torch.cat((-second, first), dim=-1)
            return (h * angles.cos()[:, None] + turned * angles.sin()[:, None]).transpose(1, 2)

    block = GatedHeads(heads=4, width=16)
    x, angles = torch.randn(2, 10, 128, requires_grad=True), torch.randn(10, 16)
    results = xops.fuse(block.forward)(x, angles), block(x, angles)
    gradients = [torch.autograd.grad(y.sum(), (x, block.weight)) for y in results]
    torch.testing.assert_close(*zip(results, gradients), rtol=1e-4, atol=1e-4)
    print("torch: the same values and gradients, of shape", tuple(results[0].shape))


if __name__ == "__main__":
    frame = np.random.default_rng(0).integers(0, 256, (48, 64, 3), dtype=np.uint8)
    batch = xops.fuse(preprocess)(frame)
    np.testing.assert_array_equal(batch, preprocess(frame), strict=True)
    print("NumPy: the same bits, of shape", batch.shape)
    if importlib.util.find_spec("torch"):
        torch_block()
