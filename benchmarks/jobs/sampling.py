"""The jobs of `sample` and `resize`: warps, resizes, and a video frame that becomes a model's input."""

import numpy as np

from benchmarks.workload import Array, Workload

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
FRAME = {"H": 1080, "W": 1920}


def pixels(rng, shape, dtype, bounds):
    return rng.integers(0, 256, shape, dtype) if dtype.kind == "u" else rng.random(shape, dtype)


def lens(rng, shape, dtype, bounds):
    """Rows and columns of a turn by 0.2 radians with some barrel distortion. The corners fall outside."""
    centre = np.array(shape[:2]) / 2
    offsets = np.indices(shape[:2]).transpose(1, 2, 0) - centre
    stretch = 0.9 + 0.15 * (offsets**2).sum(-1, keepdims=True) / (centre**2).sum()
    turned = offsets @ np.array([[np.cos(0.2), np.sin(0.2)], [-np.sin(0.2), np.cos(0.2)]])
    return (np.round((turned * stretch + centre) * 32) / 32 + 1 / 64).astype(dtype, order="C")  # never a tie


def scaled(shape, axes, scale):
    """A size, or a factor for the `axes` of `shape`."""
    return scale if isinstance(scale, tuple) else tuple(round(shape[axis] * scale) for axis in axes)


def square(frame):
    """The largest one in the middle."""
    side = min(frame.shape[:2])
    top, left = ((length - side) // 2 for length in frame.shape[:2])
    return frame[top : top + side, left : left + side]


def workloads():
    """Bytes are laid out as OpenCV has them, and floats as torch does."""
    for name, shape, dtype, axes in [
        ("RGB, uint8", "H W 3", "uint8", (0, 1)),
        ("grey, uint8", "H W", "uint8", (0, 1)),
        ("3 planes, float32", "1 3 H W", "float32", (2, 3)),
    ]:
        image, leeway = Array(shape, dtype, pixels), 1 if dtype == "uint8" else 1e-3
        for method in ("linear", "nearest") if dtype == "uint8" else ("linear",):
            operands, params = (image, Array("H W 2", "float32", lens)), {"axis": axes[0], "method": method}
            yield Workload(f"warp, {method}, {name}", "warp", operands, FRAME, params, slack=4, leeway=leeway)
        smooth = "area" if dtype == "uint8" else "antialias"
        for method, scale in [
            ("linear", (224, 224)),
            ("linear", 0.6),
            ("linear", 1.4),
            (smooth, (224, 224)),
            (smooth, 0.6),
        ]:
            params = {"axes": axes, "scale": scale, "method": method}
            title = f"resize {f'by {scale}' if isinstance(scale, float) else 'to 224'}, {method}, {name}"
            yield Workload(title, "resize", (image,), FRAME, params, leeway=leeway)
    for side in (224, 640):
        frame = Array("H W 3", "uint8", pixels)
        yield Workload(
            f"frame to model input of {side}", "model_input", (frame,), FRAME, {"side": side}, leeway=0.02
        )
