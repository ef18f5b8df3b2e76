"""`sample` and `resize` against torch, SciPy and OpenCV."""

import numpy as np
import pytest

import xops
from tests import draw
from xops._sample import api

rng = draw.generator(0, "peers")
IMAGE = rng.random((37, 52, 3))
POINTS = rng.uniform(-60, 110, (20, 30, 2))
SIZES = [(15, 21), (80, 111), (13, 90)]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("antialias", [False, True])
def test_torchs_bilinear_with_its_gradient(size, antialias):
    torch = pytest.importorskip("torch")
    x = torch.tensor(IMAGE, requires_grad=True)
    ours = xops.resize(x.permute(2, 0, 1)[None], size, antialias=antialias)
    theirs = torch.nn.functional.interpolate(
        x.permute(2, 0, 1)[None], size, mode="bilinear", antialias=antialias
    )
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad((y * y).sum(), x) for y in (ours, theirs)))


def test_torchs_nearest_exact_even_on_a_border():
    torch = pytest.importorskip("torch")
    for n, m in [(4, 41), (6, 37), (1080, 224), (1920, 333), (854, 1281), (14, 3)]:
        x = torch.arange(float(n))[None, None]
        theirs = torch.nn.functional.interpolate(x, m, mode="nearest-exact")
        assert torch.equal(xops.resize(x, m, axes=2, method="nearest"), theirs)


@pytest.mark.parametrize("route", ["kernel", "portable"])
def test_torchs_grid_sample_with_both_gradients(route):
    torch = pytest.importorskip("torch")
    x = torch.tensor(rng.random((2, 3, 5, 9)), requires_grad=True)
    points = torch.tensor(rng.integers(-6, 36, (2, 4, 7, 2)) / 4, requires_grad=True)  # some are whole
    with xops.route(route):
        ours = xops.sample(x, points, axis=2, batch_dims=1)
    theirs = torch.nn.functional.grid_sample(
        x, points.flip(-1) / torch.tensor([4, 2]) - 1, align_corners=True
    )
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad((y * y).sum(), (x, points)) for y in (ours, theirs)))


@pytest.mark.parametrize(
    ("pad_mode", "theirs"),
    [
        ("constant", "grid-constant"),
        ("edge", "nearest"),
        ("reflect", "mirror"),
        ("symmetric", "reflect"),
        ("wrap", "grid-wrap"),
    ],
)
def test_scipys_map_coordinates(pad_mode, theirs):
    ndimage = pytest.importorskip("scipy.ndimage")
    for order, method in enumerate(("nearest", "linear")):
        expected = ndimage.map_coordinates(
            IMAGE[..., 0], POINTS.transpose(2, 0, 1), order=order, mode=theirs, cval=2
        )
        result = xops.sample(IMAGE[..., 0], POINTS, method=method, pad_mode=pad_mode, pad_value=2)
        np.testing.assert_allclose(result, expected, atol=1e-12)


def test_opencv_on_bytes():
    cv2 = pytest.importorskip("cv2")
    x, points = (IMAGE * 256).astype("uint8"), (np.round(POINTS * 16) / 32).astype("float32")
    pairs = [
        (
            xops.sample(x, points, dtype="uint8"),
            cv2.remap(x, points[..., ::-1].copy(), None, cv2.INTER_LINEAR),
        )
    ]
    for size in SIZES[:2]:
        for method, flag in (("linear", cv2.INTER_LINEAR), ("area", cv2.INTER_AREA)):
            ours = xops.resize(x, size, axes=(0, 1), method=method, dtype="uint8")
            pairs.append((ours, cv2.resize(x, size[::-1], interpolation=flag)))
    for ours, theirs in pairs:
        np.testing.assert_allclose(ours.astype(int), theirs, atol=1)


def test_a_size_that_travels_as_an_operand_under_torch(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(api, "_MOST_USUAL_SIZES", 0)
    monkeypatch.setattr(api, "_usual_sizes", set())
    x = torch.tensor(IMAGE).permute(2, 0, 1)[None].requires_grad_()
    theirs = torch.nn.functional.interpolate(x, (9, 70), mode="bilinear")

    def ours(x, **options):
        return xops.resize(x, (9, 70), **options)

    torch.testing.assert_close(*(torch.autograd.grad((y * y).sum(), x) for y in (ours(x), theirs)))
    torch.testing.assert_close(torch.vmap(ours)(x), theirs)
    torch.testing.assert_close(torch.compile(ours, fullgraph=True, backend="aot_eager")(x), theirs)
    torch.testing.assert_close(ours(x.detach(), out=torch.empty_like(theirs)), theirs)
