"""From numbers and hex digits in text to cells."""

import ml_dtypes
import numpy as np
import pytest

from tests.matrix import assert_same
from xops import Tensor

from .model import DTYPES

BFLOAT16_MAX = float(ml_dtypes.finfo("bfloat16").max)


def read_every_way(cell, body, like):
    """Two cells, given as a list or as hex digits: dense and as a block, in a literal and in JSON."""
    dense, mixed = f"tensor<{cell}>(v[2])", f"tensor<{cell}>(k{{}},v[2])"
    return [
        Tensor.parse(f"{dense}:{body}", like=like),
        Tensor.parse(f"{mixed}:{{p:{body}}}", like=like),
        Tensor.from_json(str(body), dense, like=like),
        Tensor.from_json({"blocks": {"p": body}}, mixed, like=like),
        Tensor.from_json([{"address": {"k": "p"}, "values": body}], mixed, like=like),
    ]


@pytest.mark.no_kernel
@pytest.mark.parametrize(
    ("number", "cell"),
    [
        (0.3, 0.298828125),
        (511, 510),
        (1.00781249, 1.0078125),  # float32 rounds this up to a bfloat16
        (1.0078124, 1),
        (3.4e38, BFLOAT16_MAX),
        (1e39, np.inf),
        (1e-42, 0.0),
    ],
)
def test_bfloat16_cells_are_the_upper_half_of_a_float32(backend, number, cell):
    backend.require("bfloat16")
    like = backend.asarray([0])
    tensors = [
        *read_every_way("bfloat16", [number, -number], like),
        *read_every_way("bfloat16", np.array([number, -number], ">f8").tobytes().hex(), like),
        Tensor.parse(f"tensor<bfloat16>(v[2]):{{{{v:0}}:{number}, {{v:1}}:{-number}}}", like=like),
    ]
    for tensor in tensors:
        backend.check(tensor.values, np.array([[cell, -cell]], "bfloat16"))


def test_every_bfloat16_round_trips():
    values = np.arange(2**16, dtype="uint16").view("bfloat16")
    tensor = Tensor.from_blocks(f"tensor<bfloat16>(x[{len(values)}])", {}, values)
    is_number = values.view("uint16") & 0x7FFF <= 0x7F80
    for read in (Tensor.parse(str(tensor)), Tensor.from_json(tensor.to_json())):
        assert_same(read.values[0].view("uint16")[is_number], values.view("uint16")[is_number])
        assert np.isnan(read.values[0][~is_number]).all()


@pytest.mark.no_kernel
@pytest.mark.parametrize("cell", DTYPES)
@pytest.mark.parametrize(
    "digits", ["03f8", "4040C100", "40400000c1000000", "4008000000000000C020000000000000"]
)
def test_hex_of_any_width_for_any_cell_type(backend, cell, digits):
    backend.require(DTYPES[cell])
    for tensor in read_every_way(cell, digits, backend.asarray([0])):
        backend.check(tensor.values, np.array([[3, -8]], DTYPES[cell]))


@pytest.mark.no_kernel
@pytest.mark.parametrize("cell", ["bfloat16", "float", "double"])
@pytest.mark.parametrize(
    ("digits", "cells"),
    [("3fc00000c1000000", [1.5, -8]), ("ff8000007f800001", [-np.inf, np.nan])],  # its upper half is infinity
)
def test_hex_of_floats(backend, cell, digits, cells):
    backend.require(DTYPES[cell])
    for tensor in read_every_way(cell, digits, backend.asarray([0])):
        backend.check(tensor.values, np.array([cells], DTYPES[cell]))


@pytest.mark.parametrize(("digits", "found"), [("3fc0", "1.5"), ("43000000", "128"), ("7fc0", "nan")])
def test_hex_that_int8_cells_cannot_hold(digits, found):
    with pytest.raises(ValueError, match=f"in int8 cells, found {found}"):
        Tensor.parse(f"tensor<int8>(x[1]):{digits}")
