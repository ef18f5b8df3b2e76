"""What is special to CuPy's arrays, on a GPU or under `emulated_cupy`."""

from unittest import mock

import numpy as np
import pytest

import xops
from tests.calls import refused
from tests.cuda import families, streams
from xops._runtime import replays

pytestmark = pytest.mark.rows("cupy")
X = families.data(12, 16)


@pytest.mark.parametrize(
    "view",
    [lambda x: x.T, lambda x: x[::-1, ::-2], lambda x: x[1:, 1:], lambda x: x[3, 4, ...]],
    ids=["transposed", "reversed", "offset", "0-d"],
)
def test_views(backend, view):
    backend.check(xops.cast(view(backend.asarray(X)), "float16"), view(X).astype("float16"))


@pytest.mark.rows("cupy-kernel")
def test_new_sizes_are_replayed_on_their_own_device(backend):
    gpu = streams.OnCuPy(backend)
    families.forget_plans()
    with mock.patch.object(replays, "planned", side_effect=replays.planned) as planned:
        for rows in range(2, 12):
            result = xops.cast((gpu.to_second_device if rows % 2 else backend.asarray)(X[:rows]), "float16")
            assert gpu.ordinal(result) == rows % 2
            backend.check(result, X[:rows].astype("float16"))
    assert planned.call_count == 4  # for each device an exact plan and a tape


@pytest.mark.no_kernel
def test_a_result_that_cupy_has_no_dtype_for_is_refused(backend):
    for dtype in backend.missing_dtypes:
        with refused(TypeError, "cupy", dtype):
            xops.cast(backend.asarray(X), dtype)


@pytest.mark.rows("cupy-kernel")
def test_out_and_channels_last(backend):
    image = backend.asarray(X.reshape(1, 6, 8, 4)).transpose(0, 3, 1, 2)
    pooled = xops.pool(image, "max", (2, 2))
    assert pooled.transpose(0, 2, 3, 1).flags.c_contiguous
    out = backend.asarray(np.zeros((1, 4, 3, 8), "float32"))[..., ::2]
    assert xops.pool(image, "max", (2, 2), out=out) is out
    backend.check(out, pooled.get())


@pytest.mark.no_kernel
def test_a_numpy_table_is_not_copied_to_the_device_unasked(backend):
    with refused(TypeError, "cupy", "numpy"):
        xops.gather(X, backend.asarray([1]))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_fused_floor_division_is_cupys(backend, dtype):
    x, y = (backend.asarray(values, dtype) for values in ([1, 7, 3, -3], [0.1, 0.1, 0, np.inf]))
    backend.check(xops.broadcast(lambda x, y: x // y, x, y), (x // y).get())
