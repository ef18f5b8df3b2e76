"""Turns a photograph into a poster with all five ops, on each array library present.

    python examples/demo.py [PICTURE.png]

The pipeline is written once. Each library's results are checked against the same steps in plain NumPy.
Needs scikit-image and matplotlib.
"""

import argparse
import importlib.util
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from array_api_compat import array_namespace, to_device
from matplotlib.figure import Figure
from skimage import data

import xops

WINDOW = 3  # pixels a side that become one cell of the poster
GAMMA_CURVE = (np.linspace(0, 1, 256) ** 0.8).astype(np.float32)
SATURATION = 1.5
LEVELS = 4  # per channel, so that a colour is three digits: 300 is red and 333 is white
STEP = 1 / (LEVELS - 1)
PAPER = 245
# The print shop's inks, and the colours that each stands in for. Any other colour is left as paper.
INKS = {
    (25, 25, 45): [0, 1, 10, 11],
    (40, 65, 130): [2, 3, 12, 13, 101, 102, 112, 113],
    (125, 45, 40): [100, 110, 200, 201],
    (235, 90, 40): [210, 211, 300, 301, 310, 311],
    (245, 185, 130): [220, 221, 320, 321, 331],
    (115, 115, 125): [111, 122, 212],
    (195, 195, 200): [222, 223, 322],
}
COLOURS = np.array([colour for colours in INKS.values() for colour in colours])
COLOUR_INKS = np.array([ink for ink, colours in INKS.items() for _ in colours], np.float32)


def saturate(image, red, green, blue):
    """Ordinary array code: pushes each channel away from the pixel's grey."""
    grey = 0.3 * red + 0.59 * green + 0.11 * blue
    return grey + SATURATION * (image - grey)


def colour_code(red, green, blue):
    xp = array_namespace(red)
    red, green, blue = (xp.astype(xp.clip(level, 0, LEVELS - 1), xp.int32) for level in (red, green, blue))
    return 100 * red + 10 * green + blue


def channels(image):
    return image[..., 0], image[..., 1], image[..., 2]


def with_xops(asarray):
    """The stages, each a function of the one before, for the library that `asarray` makes arrays of."""
    curve = asarray(GAMMA_CURVE)
    levels = xops.QType("uint8", STEP)
    inks = xops.Tensor.from_blocks(
        "tensor<float>(colour{},rgb[3])", {"colour": COLOURS}, asarray(COLOUR_INKS)
    )
    return {
        "gather: gamma curve": lambda photo: xops.gather(curve, photo),
        "pool: brightest of each cell": lambda x: xops.pool(x, "max", WINDOW, axes=(0, 1)),
        "broadcast: saturate": lambda x: xops.broadcast(saturate, x, *channels(x[:, :, None])),
        "cast: four levels": lambda x: xops.cast(x, levels).data,
        "peek: each colour's ink": lambda q: xops.peek(
            inks, {"colour": xops.broadcast(colour_code, *channels(q))}, default=PAPER
        ),
    }


def with_plain_numpy():
    """The same stages without xops."""
    order = np.argsort(COLOURS)
    colours, inks = COLOURS[order], COLOUR_INKS[order]

    def brightest(x):
        height, width = (length // WINDOW for length in x.shape[:2])
        return x[: height * WINDOW, : width * WINDOW].reshape(height, WINDOW, width, WINDOW, 3).max(1).max(2)

    def ink(q):
        code = colour_code(*channels(q))
        at = np.searchsorted(colours, code).clip(max=len(colours) - 1)
        return np.where((colours[at] == code)[..., None], inks[at], np.float32(PAPER))

    return [
        GAMMA_CURVE.take,
        brightest,
        lambda x: saturate(x, *channels(x[:, :, None])),
        lambda x: np.rint(x / STEP).clip(0, 255).astype(np.uint8),
        ink,
    ]


def backends():
    """For each library and device present: how to make an array there, and how to wait for its work."""
    found = {"NumPy": (np.asarray, lambda: None)}
    if importlib.util.find_spec("torch"):
        import torch

        found["torch"] = torch.tensor, torch.cpu.synchronize
        if torch.cuda.is_available():
            found["torch CUDA"] = partial(torch.tensor, device="cuda"), torch.cuda.synchronize
    if importlib.util.find_spec("cupy"):
        import cupy

        if cupy.is_available():
            found["CuPy"] = cupy.asarray, cupy.cuda.runtime.deviceSynchronize
    return found


def run(stages, x, wait=lambda: None):
    """Each stage's result as a NumPy array, and its best time in microseconds."""
    results, times = [], []
    for stage in stages:
        runs = timeit.repeat(lambda stage=stage, x=x: (stage(x), wait()), number=1, repeat=100)
        x = stage(x)
        results.append(np.asarray(to_device(x, "cpu")))
        times.append(min(runs) * 1e6)
    return results, times


def print_times(names, times):
    print(f"\n{'microseconds':30}" + "".join(f"{column:>22}" for column in times))
    columns = [[*column, sum(column)] for column in times.values()]
    for name, plain, *ours in zip([*names, "total"], *columns):
        print(f"{name:30}{plain:22.0f}" + "".join(f"{f'{t:.0f} ({plain / t:.1f}x)':>22}" for t in ours))


def save_picture(photo, names, results, path):
    whites = [255, 1, 1, 1, LEVELS - 1, 255]
    figure = Figure(figsize=(10, 7.2), layout="constrained")
    for axes, name, image, white in zip(
        figure.subplots(2, 3).flat, ["photo", *names], [photo, *results], whites
    ):
        axes.imshow((image / white).clip(0, 1))
        axes.set_title(name)
        axes.set_axis_off()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("picture", nargs="?", type=Path, default=Path("build/demo.png"))
    picture = parser.parse_args().picture

    photo, times = data.astronaut(), {}
    expected, times["plain NumPy"] = run(with_plain_numpy(), photo)
    for backend, (asarray, wait) in backends().items():
        with xops.route("kernel"):
            stages = with_xops(asarray)
            results, times[f"xops on {backend}"] = run(stages.values(), asarray(photo), wait)
        for name, result, right in zip(stages, results, expected):
            np.testing.assert_array_equal(result, right, err_msg=f"{name}, on {backend}", strict=True)
        print(f"xops on {backend}: all {len(stages)} stages equal plain NumPy's exactly")
    print_times(stages, times)
    save_picture(photo, stages, results, picture)
    print(f"\nThe stages are pictured in {picture}")


if __name__ == "__main__":
    main()
