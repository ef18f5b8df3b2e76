"""Types, literals and JSON."""

import itertools
import json
import pickle
import re

import numpy as np
import pytest

from tests.matrix import NumPy, assert_same
from xops import Tensor

from .model import AWKWARD_TEXT, check_tensor, draw_model, pick

INF, NAN = np.inf, np.nan
MIXED = "tensor<float>(a{},x[2])"


def check(tensor, labels, values):
    assert {name: column.tolist() for name, column in tensor.labels.items()} == labels
    assert_same(tensor.values, np.array(values, tensor.values.dtype))


@pytest.mark.parametrize(
    ("text", "labels", "values"),
    [
        ("tensor(a{},c[2]):{{a:p,c:0}:1.5, {c:1,a:q}:2}", {"a": ["p", "q"]}, [[1.5, 0], [0, 2]]),
        ("tensor(a{},c[2]):{}", {"a": []}, np.zeros((0, 2))),
        ("tensor(x[3]):{{x:1}:5}", {}, [[0, 5, 0]]),
        ("tensor(x[2]):{}", {}, [[0, 0]]),
        ("tensor(x[2],y[2]):[[1,2],[3,4]]", {}, [[[1, 2], [3, 4]]]),
        ("tensor(x[2],y[2]):[1,2,3,4]", {}, [[[1, 2], [3, 4]]]),
        ("tensor(y[2],x[3]):[[1,2,3],[4,5,6]]", {}, [[[1, 2, 3], [4, 5, 6]]]),
        ("tensor(x[]):[1,2,3]", {}, [[1, 2, 3]]),
        ("tensor(x[2],y[ ]):[[1,2,3],[4,5,6]]", {}, [[[1, 2, 3], [4, 5, 6]]]),
        ("tensor(y[],x[]):{{x:2,y:0}:1, {x:0,y:1}:2}", {}, [[[0, 0, 1], [2, 0, 0]]]),
        ("tensor(a{}):{{a:p}:1, {a:q}:2,\n}", {"a": ["p", "q"]}, [1, 2]),
        ("tensor(a{}):{p:1, q:2,}", {"a": ["p", "q"]}, [1, 2]),
        ("tensor(a{}):{p:1, -3:2, 07:3, @x$:4}", {"a": ["p", "-3", "07", "@x$"]}, [1, 2, 3, 4]),
        ("""tensor(a{}):{'p, "q"':1, "it's":2, 'c:\\d':3}""", {"a": ['p, "q"', "it's", "c:\\d"]}, [1, 2, 3]),
        ("tensor(b{},a{},x[2]):{p:{u:[1,2], v:[3,4]}}", {"b": ["p", "p"], "a": ["u", "v"]}, [[1, 2], [3, 4]]),
        ("tensor<int8>(x[2]):01FF", {}, [[1, -1]]),
        ("tensor<int8>(a{},x[2]):{p:01ff, q:[3,4]}", {"a": ["p", "q"]}, [[1, -1], [3, 4]]),
        ("tensor(x[5]):[-Infinity, NaN, 1e3, .5, +2.]", {}, [[-INF, NAN, 1000, 0.5, 2]]),
        ("tensor():{2.5}", {}, [2.5]),
        ("tensor():{{}:2.5}", {}, [2.5]),
        ("\ufeff tensor <float> ( a { } , x [ 1 ] ) :\r\n{ p : [ 1 ] }\r\n", {"a": ["p"]}, [[1]]),
    ],
)
def test_literals(text, labels, values):
    check(Tensor.parse(text), labels, values)


@pytest.mark.parametrize(
    ("type", "wrapper", "content", "labels", "values"),
    [
        (MIXED, "cells", [{"address": {"x": "1", "a": "p"}, "value": 2}], {"a": ["p"]}, [[0, 2]]),
        (MIXED, "cells", [{"value": "2.5", "address": {"x": 0, "a": 7}}], {"a": ["7"]}, [[2.5, 0]]),
        ("tensor(k{})", "cells", [{"address": {"k": "p"}, "value": 6}], {"k": ["p"]}, [6]),
        (MIXED, "blocks", [{"address": {"a": "p"}, "values": [1, 2], "id": 3}], {"a": ["p"]}, [[1, 2]]),
        (MIXED, "cells", [], {"a": []}, np.zeros((0, 2))),
        (MIXED, "blocks", {"p": [1, 2], "q": "3F800000C0000000"}, {"a": ["p", "q"]}, [[1, 2], [1, -2]]),
        (MIXED, "blocks", [{"address": {"a": "p"}, "values": [1, 2]}], {"a": ["p"]}, [[1, 2]]),
        (MIXED, "blocks", {"cells": [1, 2]}, {"a": ["cells"]}, [[1, 2]]),
        (MIXED, "blocks", {"values": [1, 2], "type": [3, 4]}, {"a": ["values", "type"]}, [[1, 2], [3, 4]]),
        ("tensor(a{})", "cells", {"cells": 1}, {"a": ["cells"]}, [1]),
        ("tensor(a{})", "cells", {"type": "1", "values": None}, {"a": ["type", "values"]}, [1, NAN]),
        ("tensor(x[4])", "values", ["inf", "-Infinity", "+NaN", None], {}, [[INF, -INF, NAN, NAN]]),
        ("tensor(y[3],x[2])", "values", [[1, 2, 3], [4, 5, 6]], {}, [[[1, 4], [2, 5], [3, 6]]]),
        ("tensor(y[3],x[2])", "values", [1, 2, 3, 4, 5, 6], {}, [[[1, 4], [2, 5], [3, 6]]]),
        ("tensor<int8>(x[2])", "values", "01FF", {}, [[1, -1]]),
        ("tensor<bfloat16>(x[2])", "values", "3f80C000", {}, [[1, -2]]),
        ("tensor(x[1])", "values", "3FF8000000000000", {}, [[1.5]]),
    ],
)
def test_json_with_and_without_its_wrapper(type, wrapper, content, labels, values):
    document = {wrapper: content, "type": type}
    pretty = json.dumps(document, indent=2).replace("\n", "\r\n")
    for source in (document, pretty, "\ufeff" + pretty, pretty.encode("utf-8-sig"), pretty.encode("utf-16")):
        check(Tensor.from_json(source), labels, values)
    for source in (content, json.dumps(content), {wrapper: content}):
        check(Tensor.from_json(source, type), labels, values)
    extras = {"dimensions": ["a", "x"], "version": 2, "about": {"cells": 1}}
    check(Tensor.from_json(extras | document), labels, values)
    check(Tensor.from_json(json.dumps({wrapper: content} | extras), type), labels, values)


@pytest.mark.parametrize(
    ("literal", "wrapped"),
    [
        ("tensor<float>(a{}):{p:0.1, 'q r':-Infinity}", {"cells": {"p": 0.1, "q r": "-inf"}}),
        ("tensor<int8>(y[1],x[2]):[[1, 2]]", {"values": [[1], [2]]}),
        ("tensor(a{},x[2]):{7:[1.0, NaN]}", {"blocks": {"7": [1, "nan"]}}),
        ("tensor(a{},b{}):{{a:p,b:u}:1.0}", {"cells": [{"address": {"a": "p", "b": "u"}, "value": 1}]}),
        (
            "tensor(a{},b{},x[1]):{p:{u:[1.0]}}",
            {"blocks": [{"address": {"a": "p", "b": "u"}, "values": [1]}]},
        ),
        ("tensor(a{}):{inf:Infinity, nan:NaN}", {"cells": {"inf": "inf", "nan": "nan"}}),
        (
            "tensor(b{},a{}):{{b:inf,a:u}:NaN}",
            {"cells": [{"address": {"a": "u", "b": "inf"}, "value": "nan"}]},
        ),
        ("tensor():{Infinity}", {"cells": [{"address": {}, "value": "inf"}]}),
        ("tensor(a{}):{'c:\\d':1.0}", {"cells": {"c:\\d": 1}}),
        ("tensor():{2.0}", {"cells": [{"address": {}, "value": 2}]}),
    ],
)
def test_written_forms(literal, wrapped):
    tensor = Tensor.parse(literal)
    assert str(tensor) == literal
    assert json.loads(tensor.to_json()) == {"type": literal.split(":")[0], **wrapped}


@pytest.mark.no_kernel
def test_round_trips(backend, seeds):
    like = backend.asarray([0])
    for seed in seeds:
        model = draw_model(np.random.default_rng(seed), backend)
        tensor = model.tensor(backend)
        check_tensor(backend, Tensor.parse(str(tensor), like=like), model)
        check_tensor(backend, Tensor.from_json(tensor.to_json(), like=like), model)
        check_tensor(backend, Tensor.from_blocks(tensor.type, tensor.labels, tensor.values), model)
        if backend.name != "array-api-strict":  # whose arrays do not pickle
            check_tensor(backend, pickle.loads(pickle.dumps(tensor)), model)


@pytest.mark.parametrize("label", AWKWARD_TEXT, ids=ascii)
def test_any_label_round_trips(label):
    tensor = Tensor.from_blocks("tensor(a{})", {"a": [label]}, [1])
    check(Tensor.parse(str(tensor)), {"a": [label]}, [1])
    check(Tensor.from_json(tensor.to_json()), {"a": [label]}, [1])


@pytest.mark.parametrize(("cell", "dtype"), [("bfloat16", "bfloat16"), ("float", "f4"), ("double", "f8")])
def test_any_number_round_trips(cell, dtype):
    values = np.frombuffer(np.random.default_rng(0).bytes(16_000), dtype)
    twice_rounded = np.array([0x15AE43FD, 0x15AE43FE], "uint32").view("float32")
    values = np.concatenate([values, twice_rounded.astype(dtype), np.array([-0.0], dtype)])
    tensor = Tensor.from_blocks(f"tensor<{cell}>(x[{len(values)}])", {}, values)
    assert_same(Tensor.parse(str(tensor)).values[0], values, signed_zeros=True)
    assert_same(Tensor.from_json(tensor.to_json()).values[0], values, signed_zeros=True)


def test_every_mix_of_quotes_and_backslashes_round_trips():
    labels = ["".join(each) for size in range(6) for each in itertools.product("\\'\"n\n", repeat=size)]
    tensor = Tensor.from_blocks("tensor(a{})", {"a": labels}, np.zeros(len(labels)))
    assert Tensor.parse(str(tensor)).labels["a"].tolist() == labels


SAVED_TEXTS = [
    (Tensor.parse, "tensor(a{}):\r\n{'Zoë': 1}\r\n"),
    (Tensor.from_json, '{"type": "tensor(a{})",\r\n "cells": {"Zoë": 1}}\r\n'),
]


@pytest.mark.parametrize(("read", "text"), SAVED_TEXTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_files_in_any_unicode_encoding(read, text, encoding, mark):
    check(read((mark + text).encode(encoding)), {"a": ["Zoë"]}, [1])


@pytest.mark.parametrize(("read", "text"), SAVED_TEXTS)
def test_another_encoding_or_a_cut_file_is_named(read, text):
    for data in (text.encode("cp1252"), text.encode("utf-16")[:-1]):
        with pytest.raises(ValueError, match=rf"^Tensor\.{read.__name__}: \w+ is not text in UTF-8, UTF-16"):
            read(data)


def test_repr_stays_short():
    assert repr(Tensor.parse("tensor(a{}):{p:1}")) == "Tensor.parse('tensor(a{}):{p:1.0}')"
    big = Tensor.from_blocks(MIXED, {"a": np.arange(100_000)}, np.zeros((100_000, 2), "float32"))
    assert repr(big) == "<Tensor tensor<float>(a{},x[2]): 100,000 blocks; a: 0, 1, 2, ...>"
    assert len(repr(Tensor.from_blocks("tensor(a{})", {"a": ["x" * 10_000]}, [1]))) < 200


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1, column 1: expected 'tensor', found the end"),
        ("tensor<half>(x[1]):[1]", "column 8: expected a cell type"),
        ("tensor(x[0]):[]", "column 10: expected a size of 1 or more"),
        ("tensor(x[]):[]", "column 10: expected a size"),
        ("tensor(y[],x[]):[[1,2],[3,4]]", "column 10: expected a size"),
        ("tensor(a{},x[]):{p:[1]}", "column 14: expected a size"),
        ("tensor(x[],y[]):[[1,2],[3]]", "column 24: expected a list of 2, found one of 1"),
        ("tensor(x[]):{{x:1000000000000}:1}", "at most 68,719,476,736 cells in a block"),
        ("tensor(x[2],a{}):[{p:1}]", "column 18: expected a list of 2, found one of 1"),
        ("tensor(x[1],a{}):[{p:1},{p:2}]", "expected an index from 0 to 0 for 'x', found '1'"),
        ("tensor(a{},x[2]):[1,2]", "column 18: expected '{' and the labels of 'a'"),
        ("tensor(a{}):{,}", "column 14: expected a label"),
        ("tensor(1x[1]):[1]", "column 8: expected a dimension name"),
        ("tensor(x[1],x{}):{}", "column 13: expected a new dimension name, found 'x'"),
        ("tensor(x[1])", "column 13: expected ':'"),
        ("tensor(x[2]):\n [1,2,3]", "line 2, column 2: expected a list of 2, found one of 3"),
        ("tensor(x[2],y[2]):[[1],[2,3,4]]", "column 20: expected a list of 2, found one of 1"),
        ("tensor(x[2]):[1,2] 3", "column 20: expected the end of the text"),
        ("tensor(x[2]):[1 2]", "column 17: expected ',' or ']'"),
        ("tensor(x[2]):{{x:2}:1}", "column 15: expected an index from 0 to 1 for 'x', found '2'"),
        ("tensor(a{},b{}):{{a:p}:1}", "expected an address with the dimensions ['a', 'b'], found ['a']"),
        ("tensor(a{}):{7:1, '7':2}", "column 19: expected a new address, found the duplicate {'a': '7'}"),
        ("tensor(x[2]):{{x:0}:1, {x:0}:1}", "found the duplicate {'x': '0'}"),
        ("tensor(a{}):{'p:1}", "column 14: expected a label"),
        ("tensor<int8>(x[1]):[128]", "from -128 to 127 in int8 cells, found 128"),
        ("tensor<int8>(a{}):{p:1.5}", "from -128 to 127 in int8 cells, found 1.5"),
        ("tensor<int8>(x[2]):01F", "expected 4, 8, 16 or 32 hex digits, found '01F'"),
        ("tensor(x[1000000000000]):{}", "at most 68,719,476,736 cells in a block"),
        ("tensor(a{},x[200000000]):{{a:p,x:0}:1,{a:q,x:0}:1}", "at most 268,435,456 cells left out"),
        pytest.param("tensor(x[1]):" + "[" * 100_000, "column 15: expected a number", id="deep"),
        ("tensor(" + ",".join(f"d{n}[1]" for n in range(25)) + "):[1]", "at most 24 dimensions"),
    ],
)
def test_malformed_literals(text, message):
    with pytest.raises(ValueError, match=r"^Tensor\.parse: .*" + re.escape(message)):
        Tensor.parse(text)


@pytest.mark.parametrize(
    ("text", "type", "message"),
    [
        ('{"p": [1, 2],}', MIXED, "line 1 column 1"),
        ('{"p": [1, 2]}', None, 'expected a "type"'),
        ('{"type": "tensor(a{})", "cells": {}}', MIXED, f"expected {MIXED}, the type argument"),
        ('{"p": [1, 2], "p": [1, 2]}', MIXED, "found the duplicate 'p'"),
        ('{"blocks": {"p": [1, "n/a"]}}', MIXED, "at $['blocks']['p'][1]: expected a number, found 'n/a'"),
        ('{"p": [1, true]}', MIXED, "at $['p'][1]: expected a number, found True"),
        ('{"p": [1]}', MIXED, "at $['p']: expected a list of 2, found one of 1"),
        ('{"p": "3F8000"}', MIXED, "expected 4, 8, 16 or 32 hex digits"),
        ('{"cells": [], "blocks": {}}', MIXED, 'expected only one of "cells", "values" and "blocks"'),
        ('[{"address": {"a": "p"}, "value": 1, "values": [1]}]', "tensor(a{})", 'either "value" or "values"'),
        ('{"dimensions": ["a", "x"]}', MIXED, "at $['dimensions'][0]: expected a number, found 'a'"),
        ('[{"address": {"a": "p"}}]', MIXED, 'at $[0]: expected an object with "address" and either'),
        ('[{"address": {"a": 1.5}, "value": 1}]', "tensor(a{})", "['address']['a']: expected a string or"),
        ('{"values": [1]}', "tensor(a{},b{})", 'expected "cells" or "blocks"'),
        ('{"cells": []}', "tensor(x[60000],y[60000])", "cells left out"),
        pytest.param("[" * 100_000, MIXED, "nests far deeper", id="deep"),
    ],
)
def test_malformed_json(text, type, message):
    with pytest.raises(ValueError, match=r"^Tensor\.from_json: .*" + re.escape(message)):
        Tensor.from_json(text, type)


FRAGMENTS = [*"{}[](),:<>'\"\\-.e0 9\n", "", "null", "true", "1e999", "{}", "[]", '"cells"', "9" * 40, "é"]


def mutate(rng, text):
    for _ in range(rng.integers(1, 3)):
        start = rng.integers(len(text) + 1)
        stop = start + pick(rng, [0, 1, 1, 5])
        elsewhere = rng.integers(len(text) + 1)
        insert = pick(rng, FRAGMENTS) if rng.random() < 0.7 else text[elsewhere : elsewhere + 8]
        text = text[:start] + insert + text[stop:]
    return text


@pytest.mark.parametrize(("write", "read"), [(str, Tensor.parse), (Tensor.to_json, Tensor.from_json)])
def test_fuzzed_text_is_refused_or_reads_as_a_tensor_that_round_trips(write, read, seeds):
    backend, outcomes = NumPy("portable"), set()
    for seed in seeds:
        rng = np.random.default_rng(seed)
        model = draw_model(rng, backend)
        model.blocks = dict(list(model.blocks.items())[:3])
        text = write(model.tensor(backend))
        for _ in range(60):
            try:
                tensor = read(mutate(rng, text))
            except ValueError as error:
                assert str(error).startswith(f"Tensor.{read.__name__}: ")
                outcomes.add("refused")
            else:
                assert write(read(write(tensor))) == write(tensor)
                outcomes.add("read")
    assert outcomes == {"refused", "read"}
