"""Calls each public function with each argument in turn replaced by something extreme or absurd."""

import itertools
import math
import time

import numpy as np

import xops
from tests.calls import as_tuple
from tests.matrix import assert_same

X = np.arange(1, 25, dtype="float32").reshape(4, 6)
CODES = np.arange(24, dtype="int8").reshape(4, 6)
INDICES = np.array([[3, 0], [1, 2]])
QUANTIZED = xops.QArray(CODES, xops.QType("int8", [1, 2, 4, 8], axis=0))
SPARSE = xops.Tensor.parse("tensor<float>(a{},b[2]):{ann:[1,2], bob:[3,4]}")

NUMBERS = [0, 1, -1, 2**31, 2**32 + 1, 2**40, 2**62, 2**63 - 1, -(2**63), 2**63, 2**64, 10**400]
NUMBERS += [0.5, 1e-320, 1e308, math.inf, math.nan, True, 1j, np.uint64(2**64 - 1), np.int8(-128)]
ABSURD = [None, "", "x", b"1", (), [[]], [None], [1, [2]], {}, {1}, object(), range(2**62), slice(None), int]
ABSURD += [np.array([]), np.array(2), np.array([2, 2]), np.array(["a"]), np.zeros((1,) * 64, "int64")]
ABSURD += [np.zeros(2, "longdouble"), np.zeros(2, "V4"), np.zeros(2, "m8[s]"), np.datetime64(0, "s")]
VALUES = [*NUMBERS, *ABSURD, *([n, n] for n in (2**31, 2**40, 2**63 - 1, 2**64, -(2**63), math.nan))]

GEOMETRY = {"window": (2, 2), "axes": (0, 1), "stride": 1, "padding": 1, "dilation": 1, "ceil_mode": True}
MODE = {"mode": "fill", "fill_value": 0, "out": None}
POOL = {"count_include_pad": True, "skipna": False, "p": 2, "clamp": None, "dtype": None, "out": None}
BAG = {"op": "sum", "offsets": [0, 1], "weights": None, "padding_index": None, "clamp": None, **MODE}
CAST = {"rounding": None, "overflow": None, "out": None}


def quantize(**arguments):
    return xops.cast(X, xops.QType(**arguments))


def dequantize(**arguments):
    return xops.cast(xops.QArray(**arguments), "float32")


def broadcast(x, operand, out):
    return xops.broadcast(lambda x, operand: xops.cast(x, "int32") + operand, x, operand, out=out)


def peek(t, label, index, default):
    return xops.peek(t, {"a": label, "b": index}, default=default)


def peek_array(t, axis, index):
    return xops.peek(t, {axis: index} if isinstance(axis, int | float | str) else axis)


def contains(label):
    return SPARSE.contains({"a": label})


CALLS = [
    (xops.gather, {"x": X, "indices": INDICES, "axis": 0, "batch_dims": 0, **MODE}),
    (xops.gather, {"x": QUANTIZED, "indices": INDICES, "axis": 0, "batch_dims": 0, **MODE, "mode": "wrap"}),
    (xops.gather_elements, {"x": CODES, "indices": INDICES, "axis": 0, **MODE}),
    (xops.gather_nd, {"x": X, "indices": INDICES, "batch_dims": 0, **MODE, "mode": "raise"}),
    (xops.gather_reduce, {"x": X, "indices": [3, 1], **BAG}),
    (xops.gather_reduce, {"x": X, "indices": [3, 1], "op": "max", "segments": [1, 0], "size": 2}),
    (xops.scatter, {"x": X, "indices": INDICES, "updates": 1, "op": "sum", "axis": 0, "mode": "drop"}),
    (xops.pool, {"x": X, "op": "mean", **GEOMETRY, **POOL}),
    (xops.pool, {"x": CODES, "op": "lp", **GEOMETRY, "padding": "same", **POOL}),
    (xops.pool, {"x": QUANTIZED, "op": "max", "window": 2, "axes": 1, "stride": None, **POOL}),
    (xops.argmax_pool, {"x": X, **GEOMETRY, "padding": "same_lower"}),
    (
        xops.adaptive_pool,
        {"x": X, "op": "mean", "size": (3, 4), "axes": None, "skipna": False, "dtype": None},
    ),
    (xops.unpool, {"values": X[:2, :2], "indices": INDICES, "shape": (2, 4), "axes": (0, 1)}),
    (xops.cast, {"x": X, "dtype": "int8", **CAST}),
    (xops.cast, {"x": QUANTIZED, "dtype": xops.QType("int4", 2), **CAST}),
    (quantize, {"storage": "int8", "scale": 0.5, "zero_point": 1, "axis": None, "block": None}),
    (quantize, {"storage": "int4", "scale": [[2]] * 4, "zero_point": 1, "axis": 1, "block": 6}),
    (dequantize, {"data": CODES, "qtype": QUANTIZED.qtype, "shape": None}),
    (xops.calibrate, {"x": X, "storage": "uint8", "symmetric": False, "axis": 1, "block": 2}),
    (broadcast, {"x": X, "operand": 1, "out": None}),
    (peek, {"t": SPARSE, "label": "ann", "index": 1.0, "default": 0}),
    (peek_array, {"t": X, "axis": 0, "index": 1}),
    (contains, {"label": "ann"}),
    (SPARSE.encode, {"dim": "a", "labels": ["bob"]}),
    (SPARSE.updated, {"labels": {"a": ["eve"]}, "values": X[:1, :2]}),
    (SPARSE.without, {"labels": {"a": ["ann"]}}),
    (SPARSE.find, {"address": {"a": ["ann"]}}),
    (xops.Tensor.parse, {"literal": "tensor(x[1]):[1]", "like": None}),
    (xops.Tensor.from_json, {"json": "[1]", "type": "tensor(x[1])", "like": None}),
    (xops.Tensor.from_blocks, {"type": "tensor<float>(a{})", "labels": {"a": [1]}, "values": X[0, :1]}),
]
NAMES = (*xops.__all__, "contains", "find", "encode")
CLEAR_ERRORS = (TypeError, ValueError, IndexError, OverflowError, MemoryError)


def outcome(function, arguments, route):
    """The arrays that a call gives, or its error."""
    start = time.process_time()
    try:
        with xops.route(route):
            results = [x.data if isinstance(x, xops.QArray) else x for x in as_tuple(function(**arguments))]
        results = [x for x in results if isinstance(x, np.ndarray)]
    except CLEAR_ERRORS as error:
        results = error
        assert len(str(error)) < 1000, f"the message has {len(str(error))} characters"
    assert time.process_time() - start < 2, "it took more than 2 s"
    return results


def check(function, arguments):
    portable, kernel = (outcome(function, arguments, route) for route in ("portable", "auto"))
    assert isinstance(portable, list) == isinstance(kernel, list), f"{portable!r} and {kernel!r}"
    if isinstance(kernel, list):
        for actual, expected in zip(kernel, portable, strict=True):
            assert_same(actual, expected, rtol=1e-5 * (expected.dtype.kind == "f"))
    elif not isinstance(kernel, MemoryError):
        assert str(kernel) == str(portable), f"{portable!r} and {kernel!r}"
        assert str(kernel).partition(":")[0].split(".")[0] in NAMES, f"no op is named: {kernel!r}"


def limit_memory():
    """So that a call which would fill the machine fails instead."""
    import resource  # which Windows lacks

    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, resource.getrlimit(resource.RLIMIT_DATA)[1]))


def check_each_argument(first, step):
    """Tries one in `step` of the combinations."""
    limit_memory()
    failures = []
    for function, arguments in CALLS:
        function(**arguments)
        combinations = itertools.product(arguments, enumerate(VALUES))
        for name, (number, value) in itertools.islice(combinations, first % step, None, step):
            case = f"{function.__name__} with {name}=VALUES[{number}]"
            print(case, flush=True)
            try:
                check(function, {**arguments, name: value})
            except Exception as failure:
                failures.append(f"{case}: {failure!r:.200}")
    assert not failures, "\n".join(failures)
