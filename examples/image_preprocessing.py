"""A uint8 RGB frame becomes a small int8 network input, in one pass over memory."""

import numpy as np
from everywhere import run_everywhere

import xops


@xops.fuse
def preprocess(frame, mean, spread):
    normalised = (frame - mean) / spread
    small = xops.pool(normalised, "max", 4, axes=(0, 1))
    return xops.cast(small, xops.QType("int8", 0.02)).data


if __name__ == "__main__":
    frame = np.random.default_rng(0).integers(0, 256, (8, 12, 3), dtype=np.uint8)
    run_everywhere(preprocess, frame, np.float32([124, 116, 104]), np.float32([58, 57, 57]))
