"""One use of each op on a batch of images, as code that runs on any library."""

import numpy as np
from array_api_compat import array_namespace

import xops

X = np.random.default_rng(0).standard_normal((2, 3, 6, 7)).astype("float32")
INDICES = np.array([[1, 0, -1], [0, 0, 1]])
CROSS = [[0, 1, 0], [1, 1, 1], [0, 1, 0]]
INT8 = xops.QType("int8", 0.02, 3)
PER_CHANNEL = xops.QType("uint4", [0.5, 0.25, 0.125], [8, 7, 6], axis=1)


def activation(x, bias):
    xp = array_namespace(x)
    return xp.where(x > 0, x * 3 + bias, xops.sigmoid(x) / 7)


def unpooled(x, _):
    values, indices = xops.argmax_pool(x, (2, 2))
    return xops.unpool(values, indices, X.shape, axes=(2, 3))


SMOOTH = {
    "max": lambda x, i: xops.pool(x, "max", (3, 3), stride=2, padding=1),
    "min": lambda x, i: xops.pool(x, "min", (2, 3), dilation=(2, 1), stride=1, skipna=True),
    "mean": lambda x, i: xops.pool(x, "mean", (3, 2), stride=2, padding="same", clamp=(-0.4, 0.6)),
    "lp": lambda x, i: xops.pool(x, "lp", (2, 2), p=3, ceil_mode=True),
    "adaptive": lambda x, i: xops.adaptive_pool(x, "mean", (4, 3)),
    "blur": lambda x, i: xops.pool(x, "mean", weights=([1, 2.5, 1], [3, 1]), padding=1, pad_mode="reflect"),
    "valid std": lambda x, i: xops.pool(x, "std", footprint=CROSS, stride=1, where=x > -1, fill_value=0),
    "unpool": unpooled,
    "gather": lambda x, i: xops.gather(x, i, axis=2),
    "gather_list": lambda x, i: xops.gather(x, [6, 9, 0], axis=3, mode="fill"),
    "gather_nd": lambda x, i: xops.gather_nd(x, i),
    "bags": lambda x, i: xops.gather_reduce(x, i, "max"),
    "ragged_bags": lambda x, i: xops.gather_reduce(x, i[0], "sum", offsets=[0, 1], weights=x[0, 0, 0, :3]),
    "sample": lambda x, i: xops.sample(x, x[:, 0, :, :2] * 2 + 2, axis=2, batch_dims=1),
    "resize": lambda x, i: xops.resize(x, (9, 4)),
    "antialias": lambda x, i: xops.resize(x, (4, 5), antialias=True),
    "scatter": lambda x, i: xops.scatter(x, i[0], x[:, :, :3] * 2, "max", axis=2),
    "segments": lambda x, i: xops.gather_reduce(x, i[0], "mean", segments=i[1] % 3, size=3),
    "peek": lambda x, i: xops.peek(x, {1: i, 3: 2}),
    "broadcast": lambda x, i: xops.broadcast(activation, x, x[0, :, :1, :1]),
}
USES = {
    **SMOOTH,
    "cast": lambda x, i: xops.cast(xops.cast(x * 300, "float16"), "int8", rounding="half_away"),
    "quantized": lambda x, i: xops.cast(xops.pool(xops.cast(x, INT8), "max", (2, 2)), "float32"),
    "packed": lambda x, i: xops.gather_reduce(xops.cast(x, PER_CHANNEL), i, "max"),
    "named": lambda x, i: xops.gather_reduce(xops.cast(x, "q4_0"), i, "max"),
    "calibrated": lambda x, i: xops.cast(x, xops.calibrate(x, "int8", axis=1)).data,
}
