"""Uses of every op in which no size is written down, and sizes on both sides of the planner's thresholds."""

import torch
from array_api_compat import array_namespace

import xops
from tests.ecosystem.uses import CROSS, INT8, USES

# The batch, height and width of the images, then the number of bags and their length.
SIZES = [(4, 11, 14, 5, 6), (2, 8, 8, 2, 2), (3, 12, 9, 7, 1500), (5, 70, 33, 3, 17)]
INT4 = xops.QType("int4", 0.25)


def inputs(batch, height, width, bags, length):
    generator = torch.Generator().manual_seed(height)
    x = torch.randn(batch, 3, height, width, generator=generator)
    reach = min(batch, 2)
    return x, torch.randint(-reach, reach, (bags, length), generator=generator)


def unpooled(x, _):
    values, indices = xops.argmax_pool(x, (2, 2))
    return xops.unpool(values, indices, x.shape, axes=(2, 3))


def ragged(op):
    def bags(x, i):
        offsets = torch.arange(i.shape[0]) * (i.shape[1] - 1)
        return xops.gather_reduce(x[:, 0, 0], i.flatten(), op, offsets=offsets)

    return bags


def with_sizes(x):
    xp = array_namespace(x)
    halves = x[..., : x.shape[-1] // 2] / x.shape[-1] + xp.ones_like(x[..., :1]) * x.shape[0] ** -0.5
    return xp.broadcast_to(halves[:, :1, 1:], (x.shape[0], 3, *halves[:, :, :-1].shape[2:]))


def round_trip(x, qtype):
    return xops.cast(xops.cast(x, qtype), "float32")


DYNAMIC = {
    **{name: use for name, use in USES.items() if name not in ("gather_nd", "ragged_bags", "bags", "packed")},
    "unpool": unpooled,
    "ceil": lambda x, i: xops.pool(x, "max", (3, 2), stride=(2, 3), padding=1, ceil_mode=True),
    "dilated": lambda x, i: xops.pool(x, "max", footprint=CROSS, stride=1, padding="same"),
    "box": lambda x, i: xops.pool(
        x, "mean", (3, 4), stride=2, padding="same", pad_mode="constant", pad_value=2
    ),
    "overview": lambda x, i: xops.pool(x, "mean", (2, 2), nodata=0, min_count=2, ceil_mode=True),
    "spread": lambda x, i: xops.adaptive_pool(x, "var", (2, 3), ddof=1),
    "positions": lambda x, i: xops.argmax_pool(x, (3, 3), stride=2, padding=1)[1],
    "global": lambda x, i: xops.adaptive_pool(x, "mean", (1, 1)),
    "whole window": lambda x, i: xops.pool(x, "max", x.shape[-2:]),
    "adaptive max": lambda x, i: xops.adaptive_pool(x, "max", (x.shape[2] // 2, 3)),
    "half as high": lambda x, i: xops.resize(x, (x.shape[2] // 2, 5), method="nearest"),
    "integer mean": lambda x, i: xops.adaptive_pool(xops.cast(x * 50, "int8"), "mean", (2, 2), dtype="int8"),
    "scatter": lambda x, i: xops.scatter(x, i, x[:, :, :1, None] * 2, "sum", axis=2, mode="drop"),
    "segments": lambda x, i: xops.gather_reduce(
        x[:, 0, 0], i[0], "max", segments=i[1].abs(), size=x.shape[0] + 1
    ),
    "elements": lambda x, i: xops.gather_elements(x[:, 0, 0], x[:, 1, 0].long(), axis=1, mode="wrap"),
    "gather_nd": lambda x, i: xops.gather_nd(x, torch.stack([i, i], -1), mode="clip"),
    "bags": lambda x, i: xops.gather_reduce(x[:, 0, 0], i, "mean", padding_index=1),
    "max bags": lambda x, i: xops.gather_reduce(x[:, 0, 0], i, "max", mode="clip"),
    "ragged mean": ragged("mean"),
    "ragged max": ragged("max"),
    "sizes": lambda x, i: xops.broadcast(with_sizes, x),
    "fused pool": lambda x, i: xops.broadcast(lambda x: xops.pool(x * 2, "sum", (2, 2)) + 1, x),
    "captured": lambda x, i: xops.broadcast(lambda i: xops.gather(x, i, axis=3) * 2, i),
    "packed": lambda x, i: xops.cast(xops.pool(xops.cast(x, INT4), "max", (2, 2)), "float32"),
    "codes": lambda x, i: xops.cast(xops.QArray(xops.cast(x, INT8).data, INT8), "float32"),
    "one scale": lambda x, i: round_trip(x, xops.calibrate(x.detach(), "uint8")),
    "blocks": lambda x, i: round_trip(x, xops.calibrate(x.detach(), "int4", axis=3, block=4)),
}
