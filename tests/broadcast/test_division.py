"""Integer division by one number, which kernels turn into a multiplication."""

import numpy as np
import pytest

import xops

pytestmark = pytest.mark.rows("numpy-kernel", "numpy-portable")
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
both = xops.fuse(lambda x, divisor: (x // divisor, x % divisor))


def edges(rng, dtype):
    """All values of a byte. Otherwise those around each power of two, and some of every size."""
    info = np.iinfo(dtype)
    sizes = [(1 << bits) + step for bits in range(info.bits + 1) for step in (-1, 0, 1)]
    sizes += [*range(256 if info.bits == 8 else 12), *(int(2**x) for x in rng.uniform(0, info.bits, 30))]
    return sorted({n for size in sizes for n in (size, -size) if info.min <= n <= info.max})


def dividends(numbers, divisor, dtype):
    """Errors show first beside the largest multiples."""
    info, size = np.iinfo(dtype), abs(divisor) or 1
    last = [info.max // size * size, -(-info.min // size) * size, divisor]
    beside = [min(max(n + step, info.min), info.max) for n in last for step in (-1, 0, 1)]
    return np.array(numbers + beside, dtype)


def check(backend, x, divisor):
    with np.errstate(all="ignore"):
        for result, expected in zip(both(x, divisor), (x // divisor, x % divisor), strict=True):
            backend.check(result, expected)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_by_an_array_of_one_element(backend, dtype, seeds):
    numbers = edges(np.random.default_rng(seeds[0]), dtype)
    for divisor in numbers:
        check(backend, dividends(numbers, divisor, dtype), np.array(divisor, dtype))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "uint64"])
def test_by_a_python_number_and_by_a_column(backend, dtype, seeds):
    numbers = edges(np.random.default_rng(seeds[0]), dtype)
    x = np.array(numbers, dtype)
    for divisor in (0, 1, 7):
        check(backend, x, divisor)
    check(backend, np.resize(x, (len(x), 77)), x[:, None])
