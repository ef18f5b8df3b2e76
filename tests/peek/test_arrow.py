"""Labels in Arrow arrays and polars columns."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from xops import Tensor, peek

from .model import AWKWARD_TEXT, numbered, pick

pa = pytest.importorskip("pyarrow")
pl = pytest.importorskip("polars")
pd = pytest.importorskip("pandas")

WORDS = [*AWKWARD_TEXT[:-1], *("x" * n for n in (11, 12, 13, 31, 32, 33, 700)), "7", "-3"]
INTEGERS = [0, 7, -3, 100, 2**53, 2**53 + 1, -(2**63)]


def sliced(make):
    return lambda labels: make(labels[-1:] * 11 + labels + labels[:3])[11 : 11 + len(labels)]


def chunked(type):
    def make(labels):
        whole = pa.array(labels, type)
        return pa.chunked_array([whole[:3], whole[:0], whole[3:20], whole[20:]])

    return make


def polars_chunks(labels):
    return pl.concat(
        [pl.Series(labels[:5], dtype=pl.String), pl.Series(labels[5:], dtype=pl.String)], rechunk=False
    )


TEXT_FORMS = {
    "plain": lambda x: pa.array(x, pa.string()),
    "large": lambda x: pa.array(x, pa.large_string()),
    "view": lambda x: pa.array(x, pa.string_view()),
    "dictionary": lambda x: pa.array(x, pa.dictionary(pa.int8(), pa.string())),
    "null in the dictionary": lambda x: pa.array(x, pa.string()).dictionary_encode("encode"),
    "chunked": chunked(pa.string()),
    "chunked dictionary": chunked(pa.dictionary(pa.uint16(), pa.large_string())),
    "polars": lambda x: pl.Series(x, dtype=pl.String),
    "polars chunks": polars_chunks,
    "polars categorical": lambda x: pl.Series(x, dtype=pl.Categorical),
    "pandas": lambda x: pd.array(x, "string[pyarrow]"),
}
INTEGER_FORMS = {
    "plain": lambda x: pa.array(x, pa.int64()),
    "dictionary": lambda x: pa.array(x, pa.int64()).dictionary_encode(),
    "chunked": chunked(pa.int64()),
    "polars": lambda x: pl.Series(x, dtype=pl.Int64),
    "pandas": lambda x: pd.Series(x, dtype="int64[pyarrow]"),
}
CASES = [
    *(pytest.param(WORDS, make, id=f"text-{name}") for name, make in TEXT_FORMS.items()),
    *(pytest.param(INTEGERS, make, id=f"integers-{name}") for name, make in INTEGER_FORMS.items()),
]


@pytest.mark.parametrize(("pool", "make"), CASES)
def test_queries(backend, seeds, pool, make):
    rng = np.random.default_rng(seeds[0])
    for held in ([*WORDS[:-2:2], "7"], INTEGERS[1::2]):
        tensor, cell_of = numbered(held, backend), {str(label): n + 1.0 for n, label in enumerate(held)}
        for drawn_from, length in [(pool, 67), ([*pool, None, None], 67), ([None], 67), (pool, 1), (pool, 0)]:
            labels = [pick(rng, drawn_from) for _ in range(length)]
            expected = np.array([-1.0 if x is None else cell_of.get(str(x), -1.0) for x in labels])
            for column in (make(labels), sliced(make)(labels)) if labels else [make(labels)]:
                backend.check(peek(tensor, {"a": column}, default=-1), expected)


@pytest.mark.parametrize(("pool", "make"), CASES)
def test_the_labels_of_blocks(backend, pool, make):
    tensor = numbered(sliced(make)(pool), backend)
    assert tensor.labels["a"].tolist() == pool
    backend.check(peek(tensor, {"a": pool}), np.arange(len(pool)) + 1.0)
    assert tensor.without({"a": make([None, pool[0]])}).labels["a"].tolist() == pool[1:]
    with pytest.raises(TypeError, match=r"labels\['a'\] must hold strings or integers, got a null"):
        numbered(make([*pool, None]), backend)


def test_indexes_floats_and_several_dimensions(backend):
    tensor = Tensor.parse("tensor(a{},b{},x[2]):{p:{1:[1,2], 2:[3,4]}}", like=backend.asarray([0]))
    address = {
        "a": pl.Series(["p", "p", "p", None]),
        "b": pa.array([2.5, 1, None, 1]),
        "x": pa.array([1, None, 0, 0]),
    }
    backend.check(peek(tensor, address), [4.0, 0, 0, 0])
    backend.check(peek(tensor, address | {"a": pa.nulls(4)}), [0.0] * 4)


@pytest.mark.parametrize(
    "column", [pa.array([b"p"]), pa.array([True]), pl.Series([[1]]), pa.table({"a": ["p"]})]
)
def test_other_types_are_refused(column):
    with pytest.raises(
        TypeError, match=r"^peek: address\['a'\] must hold strings or integers, got the Arrow"
    ):
        peek(Tensor.parse("tensor(a{}):{p:1}"), {"a": column})


def test_invalid_columns_are_never_followed(backend):
    tensor, long = numbered(["p", "q" * 20], backend), b"q" * 20
    offsets = pa.py_buffer(np.int32([0, 1, 2**30, -5, 1, 21]))
    column = pa.Array.from_buffers(pa.string(), 5, [None, offsets, pa.py_buffer(b"p" + long)])
    backend.check(peek(tensor, {"a": column}), [1.0, 0, 0, 0, 2])
    rows = np.int32(
        [[20, 0, 0, 0], [20, 0, 1, 0], [20, 0, -1, 0], [20, 0, 0, 1], [20, 0, 0, -1], [-1, 0, 0, 0]]
    )
    column = pa.Array.from_buffers(pa.string_view(), 6, [None, pa.py_buffer(rows), pa.py_buffer(long)])
    backend.check(peek(tensor, {"a": column}), [2.0, 0, 0, 0, 0, 0])
    with pytest.raises(ValueError, match="lies outside its buffer"):
        numbered(column, backend)
    with pytest.raises(ValueError, match="has an index outside its dictionary of 1"):
        peek(tensor, {"a": pa.DictionaryArray.from_arrays([0, 1], ["p"], safe=False)})


@pytest.mark.parametrize("make", [pa.array, pl.Series])
def test_large_batches_make_no_strings(make):
    labels = [f"a label that is number {n}" for n in range(50_000)]
    cells, column = np.arange(50_000.0), make(labels)
    tensor = Tensor.from_blocks("tensor(a{})", {"a": column}, cells)
    peek(tensor, {"a": column})
    tracemalloc.start()
    result = peek(tensor, {"a": column})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(result, cells) and peak < 1.2 * cells.nbytes


def test_columns_are_released():
    tensor, before = Tensor.parse("tensor(a{}):{p:1}"), pa.total_allocated_bytes()
    for make in TEXT_FORMS.values():
        peek(tensor, {"a": make(["p"] * 1000)})
    assert pa.total_allocated_bytes() <= before


def test_neither_library_is_imported_unasked():
    script = """if True:
        import sys, xops
        t = xops.Tensor.parse("tensor(a{}):{p:1}")
        xops.peek(t, {"a": ["p"]})
        assert not {"pyarrow", "polars", "pandas"} & set(sys.modules)
        import polars
        print(xops.peek(t, {"a": polars.Series(["p"])}), "pyarrow" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[1.] False\n"
