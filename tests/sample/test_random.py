"""`sample` and `resize` against the oracle, over random shapes, dtypes and strides."""

import pytest

from tests import draw
from tests.calls import described
from tests.sample import cases


def check(backend, calls):
    for call in calls:
        if backend.has(*call.dtypes):
            with described(call):
                backend.check(call.run(backend.asarray), call.expected, **cases.tolerance(call))


@pytest.mark.parametrize("method", ["linear", "nearest"])
@pytest.mark.parametrize("pad_mode", cases.PAD_MODES)
def test_sample(backend, seeds, method, pad_mode):
    generators = [draw.generator(seed, method, pad_mode) for seed in seeds[::5]]
    check(backend, [cases.sampling(rng, method, pad_mode) for rng in generators])


@pytest.mark.parametrize("how", [("linear",), ("linear", True), ("nearest",), ("area",)], ids=str)
def test_resize(backend, seeds, how):
    check(backend, [cases.resizing(draw.generator(seed, how), *how) for seed in seeds[::3]])
