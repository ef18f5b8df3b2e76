"""Ragged bags whose total length differs from the last call's."""

from unittest import mock

import numpy as np
import pytest

import xops
from tests import draw
from tests.calls import Call, refused
from xops._runtime import replays

pytestmark = pytest.mark.rows("numpy", "torch")
TABLE = np.arange(1, 61, dtype="float32").reshape(20, 3)


def ragged(rng, length):
    return rng.integers(-20, 20, length), np.sort(rng.integers(0, length + 1, 6))


@pytest.mark.parametrize("op", ["sum", "mean", "max", "min"])
def test_values(backend, op):
    rng = draw.generator(0, op)
    for length in (5, 63, 64, 65, 700, 0, 1, 129):
        indices, offsets = ragged(rng, length)
        options = {"weights": rng.integers(-2, 3, length).astype("float32")} if op == "sum" else {}
        options |= {"padding_index": 3} if length % 2 else {}
        Call("gather_reduce", TABLE, indices, op, offsets=offsets, fill_value=-1, **options).check(backend)


@pytest.mark.rows("torch-kernel")
def test_many_lengths_share_a_few_plans_in_training(backend):
    rng, table = draw.generator(0), backend.asarray(TABLE).requires_grad_()
    with mock.patch.object(replays, "planned", side_effect=replays.planned) as planned:
        for length in range(1000, 1200):
            indices, offsets = ragged(rng, length)
            table.grad = None
            xops.gather_reduce(
                table, backend.asarray(indices), "sum", offsets=backend.asarray(offsets)
            ).sum().backward()
            assert table.grad[:, 0].tolist() == np.bincount(indices[offsets[0] :] % 20, minlength=20).tolist()
    assert planned.call_count <= 12  # two for each of the forward and backward passes' steps


def test_errors_describe_the_call_as_it_was_made(backend):
    def call(indices, offsets):
        arrays = [backend.asarray(np.asarray(x)) for x in (TABLE, indices, offsets)]
        return xops.gather_reduce(*arrays[:2], "sum", offsets=arrays[2])

    call([0, 1, 2], [0, 1])
    with refused(ValueError, "the 4 indices", "from 0 to 9"):
        call([0, 1, 2, 3], [0, 9])
    with refused(IndexError, "index 20 at position 1"):
        call([0, 20], [0, 1])


@pytest.mark.rows("torch-portable")
def test_gradients(backend):
    import torch

    for length in (7, 9):
        table, weights = torch.tensor(TABLE, requires_grad=True), torch.ones(length, requires_grad=True)
        indices, offsets = torch.arange(1, length + 1), torch.tensor([0, 4])
        with xops.route("auto"):
            xops.gather_reduce(table, indices, "sum", offsets=offsets, weights=weights).sum().backward()
        assert table.grad[:, 0].tolist() == [0] + [1] * length + [0] * (19 - length)
        assert weights.grad.tolist() == TABLE[1 : length + 1].sum(1).tolist()
