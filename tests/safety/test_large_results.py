"""Large results take over the memory of dropped ones, and never that of one in use."""

import pickle

import numpy as np
import pytest

import xops
from tests.safety.processes import linux_only
from xops_backends.cpu import pages
from xops_backends.libraries import library_of

pytestmark = [linux_only, pytest.mark.rows("numpy-kernel", "torch-kernel")]
SHAPE = (2049, 4099)  # 34 MB


def filled(backend, value, shape=SHAPE):
    column, row = (backend.asarray(np.full(size, value, "float32")) for size in ((shape[0], 1), shape[1]))
    return xops.broadcast(lambda column, row: (column + row) / 2, column, row)


def address(x):
    return library_of(x).pointer(x)


def test_dropped_memory_is_used_again(backend):
    first = address(filled(backend, 1))
    assert pages._spares
    second = filled(backend, 2)
    assert address(second) == first
    assert (np.asarray(second) == 2).all()


@pytest.mark.parametrize("keep", [lambda x: x, lambda x: x[-1, ::2], lambda x: np.asarray(x).T[5:]])
def test_any_view_keeps_its_values(backend, keep):
    kept = keep(filled(backend, 1))
    for value in (2, 3):
        assert (np.asarray(filled(backend, value)) == value).all()
    assert (np.asarray(kept) == 1).all()


def test_another_size_frees_what_was_spare(backend):
    filled(backend, 1)
    larger = filled(backend, 2, (4000, 4099))
    assert not pages._spares
    assert (np.asarray(pickle.loads(pickle.dumps(larger[::100]))) == 2).all()


@pytest.mark.rows("torch-kernel")
def test_a_tensor_can_be_shared_and_changed_in_training(backend):
    import torch

    shared = filled(backend, 1).share_memory_()
    filled(backend, 2)
    assert bool((shared == 1).all())
    x = torch.ones(SHAPE, requires_grad=True)
    xops.pool(x, "sum", (1, 2), stride=1).relu_().sum().backward()
    assert x.grad[0, :3].tolist() == [1, 2, 2]
