"""A call of an op on NumPy data, which any row can run and compare with the oracle."""

import contextlib
import functools

import ml_dtypes
import numpy as np
import pytest

import xops
from tests import oracle
from tests.matrix import FLOATS

REDUCTIONS = ("sum", "prod", "mean", "lp", "var", "std")


@contextlib.contextmanager
def described(case):
    """Names the case in any failure inside a loop."""
    try:
        yield
    except Exception as failure:
        failure.add_note(f"case: {case}")
        raise


@contextlib.contextmanager
def refused(error, *words):
    """Expects `error`, with a message that holds every one of `words`."""
    with pytest.raises(error) as caught:
        yield
    missing = [word for word in words if str(word) not in str(caught.value)]
    assert not missing, f"the message does not name {missing}: {caught.value}"


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def rounding_error(x, dtype):
    """The tolerance of a float sum over the data that `draw.values` makes; none for an integer result."""
    if dtype.name not in FLOATS:
        return {}
    step = float(np.finfo("float64" if dtype == "float64" else "float32").eps)
    # Sums of 64-bit integers are inexact in float64, and their terms may cancel.
    largest_term = np.abs(x.astype("float64")).max(initial=0) if x.dtype.name.endswith("int64") else 0
    return {"rtol": max(float(ml_dtypes.finfo(dtype).eps), 16 * step), "atol": 16 * step * largest_term}


class Call:
    def __init__(self, name, *args, **options):
        self.name, self.args, self.options = name, args, options

    def __repr__(self):
        def show(value):
            if isinstance(value, np.ndarray):
                return f"<{value.dtype} {value.shape} strides={value.strides}>"
            return getattr(value, "__name__", repr(value))  # an address would differ between workers

        arguments = [*map(show, self.args), *(f"{key}={show(value)}" for key, value in self.options.items())]
        return f"{self.name}({', '.join(arguments)})"

    @property
    def arrays(self):
        return [value for value in (*self.args, *self.options.values()) if isinstance(value, np.ndarray)]

    @property
    def dtypes(self):
        return [array.dtype for array in (*self.arrays, *as_tuple(self.expected))]

    @functools.cached_property
    def expected(self):
        with np.errstate(all="ignore"):
            return getattr(oracle, self.name)(*self.args, **self.options)

    def run(self, convert, **more):
        """Calls xops with `convert(array)` in place of each array."""

        def place(value):
            return convert(value) if isinstance(value, np.ndarray) else value

        options = {key: place(value) for key, value in self.options.items()}
        if self.name == "broadcast":  # its oracle is NumPy
            options["promotion"] = "numpy"
        return getattr(xops, self.name)(*map(place, self.args), **options, **more)

    def compare(self, backend, result):
        assert isinstance(result, tuple) == isinstance(self.expected, tuple)
        sums = any(isinstance(value, str) and value in REDUCTIONS for value in self.args)
        for actual, expected in zip(as_tuple(result), as_tuple(self.expected), strict=True):
            tolerance = rounding_error(self.arrays[0], expected.dtype) if sums else {}
            backend.check(actual, expected, **tolerance)

    def check(self, backend):
        backend.require(*self.dtypes)
        with described(self):
            self.compare(backend, self.run(backend.asarray))


def check_all(backend, calls):
    """Checks each call whose dtypes the library has."""
    possible = [call for call in calls if backend.has(*call.dtypes)]
    if not possible:
        pytest.skip(f"{backend.name} lacks a dtype in every case")
    for call in possible:
        call.check(backend)
