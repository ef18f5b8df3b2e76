"""What xops takes for granted about its dependencies' insides."""

import numpy as np
import pytest

import xops
from tests.rules.ops import X
from tests.safety import scenarios
from tests.safety.processes import isolated
from xops._runtime.adapters import library_of
from xops_backends import counters


def test_numpy_keeps_its_data_pointer_after_the_object_header():
    for x in (X, X[::-1, 3:], X[2, 3, ...], np.frombuffer(b"12345", "int16", offset=1)):
        assert library_of(x).inspect(x)[2] == x.ctypes.data


def without_a_private_name_of_torch():
    import torch

    del torch._C._has_storage
    x = torch.tensor(scenarios.X)
    for number in range(len(scenarios.CALLS)):
        scenarios.check(number, x)
    assert counters.launches == 0
    with pytest.raises(IndexError):
        xops.gather(x, [len(x)])


@pytest.mark.slow
def test_torch_takes_the_portable_route_if_a_private_name_is_gone():
    pytest.importorskip("torch")
    isolated(without_a_private_name_of_torch)
