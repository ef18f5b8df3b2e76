"""The kernels for strings against the portable route, a dict and guard pages."""

import platform
import sys

import numpy as np
import pytest

import xops
from tests.safety.processes import run_script
from xops import Tensor, peek
from xops._ir import dtypes
from xops._peek import hashing, native, tables
from xops._peek.text_tables import TextTable
from xops._peek.texts import Texts
from xops_backends import counters

from .model import numbered


def near_misses(rng):
    """Strings of every length up to 70 bytes, each beside some that differ in one byte or by a zero."""
    strings = []
    for length in range(71):
        word = "".join(map(chr, rng.integers(97, 123, length)))
        strings += [word, word + "\0", *(word[:at] + "_" + word[at + 1 :] for at in range(length))]
    return list(dict.fromkeys(strings))


def test_a_table_from_one_route_serves_the_other(backend, seeds):
    strings = near_misses(np.random.default_rng(seeds[0]))
    expected = np.where(np.arange(len(strings)) % 3, 0, np.arange(len(strings)) // 3 + 1.0)
    for route in ("auto", "portable"):
        with xops.route(route):
            tensor = numbered(strings[::3], backend)
        backend.check(peek(tensor, {"a": strings}), expected)
        backend.check(tensor.find({"a": strings}), expected.astype("i8") - 1)


@pytest.mark.parametrize("route", ["auto", "portable"])
def test_strings_with_one_key_are_told_apart(monkeypatch, route):
    # With the seed 0, a key ignores the order of the words and zeros at the end.
    strings, draw = ["12345678abcdefgh", "abcdefgh12345678", "a", "a\0"], hashing.random_factors
    seeds = iter([[0], [0]])
    monkeypatch.setattr(hashing, "random_factors", lambda *args: next(seeds, None) or draw(*args))
    with xops.route(route):
        table = TextTable.of(Texts.of(strings[::2]))
        assert table.seed == 0 and table.find(strings).tolist() == [0, -1, 1, -1]
        table = TextTable.of(Texts.of(strings))
        assert table.seed != 0 and table.find(strings).tolist() == [0, 1, 2, 3]


def test_a_table_whose_keys_do_not_fit_is_drawn_again(monkeypatch):
    bad, draw, keys = iter([[1, 1, 1, 1]]), hashing.random_factors, np.arange(50) * 1000
    monkeypatch.setattr(tables, "random_factors", lambda *args: next(bad, None) or draw(*args))
    assert list(map(tables.build_table(keys).find_one, keys.tolist())) == list(range(50))


@pytest.mark.parametrize("name", ["int32", "uint32", "int64", "uint64"])
def test_decimal_strings(name):
    dtype = dtypes.named(name)
    numbers = [
        sign * (2**bits + near) for bits in (0, 31, 32, 63, 64, 65) for near in (-1, 0, 1) for sign in (1, -1)
    ]
    strings = [*map(str, numbers), "9" * 20, "", "-", "-0", "00", "-07", "1:", "/1", "--1", "1-", "-"]
    places, found = Texts.of(strings).integers(dtype)
    held = {at: number for at, number in enumerate(numbers) if dtype.min <= number <= dtype.max}
    assert dict(zip(places.tolist(), found.tolist())) == held


@pytest.mark.parametrize("width", [1, 3, 128, 129])
def test_new_sizes_compile_nothing(width):
    labels, cells = [f"w{n}" for n in range(300)], np.arange(300 * width).astype("i1").reshape(300, -1)
    tensor = Tensor.from_blocks(f"tensor<int8>(a{{}},x[{width}])", {"a": labels}, cells)
    peek(tensor, {"a": labels})
    before = counters.compilations
    for size in range(0, 300, 7):
        assert np.array_equal(peek(tensor, {"a": [*labels[:size], None]})[:-1], cells[:size])
    assert counters.compilations == before
    assert "strings are hashed" in xops.explain(peek, tensor, {"a": labels})


def between_guards():
    from tests.safety.guards import guarded_input

    for length in range(1, 41):
        for at_end in (False, True):
            data = guarded_input(np.full(length, 97, "u1"), at_end)
            texts = Texts.at_offsets(data, guarded_input(np.array([0, 0, length]), at_end))
            table = TextTable.of(texts)
            assert table.find(texts).tolist() == table.find(["", "a" * length]).tolist() == [0, 1]
            assert np.array_equal(native.kernels().keys_of(texts, -5), hashing.keys_of(texts, -5))


@pytest.mark.skipif(sys.platform != "linux", reason="it needs mprotect")
@pytest.mark.parametrize("level", ["", "x86-64"])
def test_no_byte_beside_a_string_is_read(monkeypatch, level):
    if level and platform.machine() != "x86_64":
        pytest.skip("the processor is no x86")
    monkeypatch.setenv("XOPS_CPU", level)
    run_script(f"import {__name__} as t; t.between_guards()")
