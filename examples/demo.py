"""A whole job: a speckled, tilted photograph becomes a network's input, with xops and with NumPy and SciPy.

    python examples/demo.py [PICTURE.png]

It checks that both ways agree, times them, and pictures each step. It needs scikit-image and matplotlib.
The photograph is NASA's, and in the public domain.
"""

import argparse
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage
from skimage import data

import xops

SIDE = 1024  # of the photograph
CROP = 672  # the side of its upright middle
SHRINK = 3  # which leaves 224 pixels
TILT = np.radians(15)
MEAN, DEVIATION = np.float32([124, 116, 104]), np.float32([58, 57, 57])
FROM_CENTRE = np.arange(CROP) - (CROP - 1) / 2


def source_of(y, x):
    """The row and column in the photograph of the pixel that lies (y, x) from the crop's centre."""
    cos, sin, centre = np.cos(TILT), np.sin(TILT), (SIDE - 1) / 2
    return cos * y - sin * x + centre, sin * y + cos * x + centre


# With xops.


def despeckle(photo):
    return xops.pool(photo, "median", 3, axes=(0, 1), stride=1, padding=1, pad_mode="edge", dtype="uint8")


def straighten(photo):
    def warp(photo, y, x):
        return xops.sample(photo, np.stack(source_of(y, x), -1), dtype="uint8")

    return xops.broadcast(warp, photo, FROM_CENTRE[:, None], FROM_CENTRE)


@xops.fuse
def to_input(crop):
    small = xops.pool(crop, "mean", SHRINK, axes=(0, 1))
    return ((small - MEAN) / DEVIATION).transpose(2, 0, 1)


# With NumPy and SciPy.


def plain_despeckle(photo):
    return ndimage.median_filter(photo, (3, 3, 1), mode="nearest")


def plain_straighten(photo):
    source = np.stack(source_of(FROM_CENTRE[:, None], FROM_CENTRE))
    return np.dstack([ndimage.map_coordinates(photo[..., c], source, order=1) for c in range(3)])


def plain_to_input(crop):
    total = sum(crop[i::SHRINK, j::SHRINK].astype("float32") for i, j in np.ndindex(SHRINK, SHRINK))
    return np.ascontiguousarray(((total / SHRINK**2 - MEAN) / DEVIATION).transpose(2, 0, 1))


# Each step both ways, and how far they may differ. A blend that is nearly a tie may round to either byte.
STEPS = {
    "despeckle": (despeckle, plain_despeckle, 0),
    "straighten and crop": (straighten, plain_straighten, 1),
    "shrink and normalise": (to_input, plain_to_input, 1e-5),
}


def damaged_photo():
    photo = xops.resize(data.astronaut(), (CROP, CROP), axes=(0, 1), dtype="uint8")
    margin = (SIDE - CROP) // 2
    photo = np.pad(photo, [(margin, margin), (margin, margin), (0, 0)])
    photo = ndimage.rotate(photo, np.degrees(TILT), reshape=False, order=1)
    photo[np.random.default_rng(0).random((SIDE, SIDE)) < 0.1] = 255
    return photo


def milliseconds(function, x, repeat):
    return 1000 * min(timeit.repeat(partial(function, x), number=1, repeat=repeat))


def print_times(times):
    print(f"\n{'milliseconds':22}{'NumPy, SciPy':>14}{'xops':>8}{'speed-up':>10}{'first call':>12}")
    for name, (plain, ours, first) in (times | {"the whole job": np.sum([*times.values()], 0)}).items():
        print(f"{name:22}{plain:14.1f}{ours:8.2f}{plain / ours:9.0f}x{first:12.0f}")
    print(f"\nxops used {xops.get_num_threads()} threads, and SciPy one. A first call compiles its kernels.")
    print("OpenCV is far quicker than SciPy at such steps: docs/performance.md compares xops with it.")


def save_picture(images, path):
    figure = Figure(figsize=(12, 3.4), layout="constrained")
    for axes, (name, image) in zip(figure.subplots(1, len(images)), images.items()):
        axes.imshow(image)
        axes.set_title(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main(picture):
    images, times = {"photograph": (x := damaged_photo())}, {}
    for name, (ours, plain, tolerance) in STEPS.items():
        first = milliseconds(ours, x, repeat=1)
        times[name] = milliseconds(plain, x, repeat=3), milliseconds(ours, x, repeat=20), first
        expected, x = plain(x), ours(x)
        np.testing.assert_allclose(x.astype(float), expected, rtol=0, atol=tolerance, err_msg=name)
        images[name] = x
    print(f"{SIDE} by {SIDE} pixels became a {x.dtype} input of {x.shape}. Both ways agree at each step.")
    print_times(times)
    images[name] = ((x.transpose(1, 2, 0) + 2) / 4.5).clip(0, 1)  # back into a range that can be shown
    save_picture(images, picture)
    print(f"The steps are pictured in {picture}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("picture", nargs="?", type=Path, default=Path("build/demo.png"))
    main(parser.parse_args().picture)
