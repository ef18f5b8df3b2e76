"""Fits the polynomials of xops/_ir/polynomials.py and prints that file. Needs mpmath.

python tools/fit_polynomials.py > xops/_ir/polynomials.py
"""

import itertools
import textwrap
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from mpmath import mp

mp.dps = 80
GRID, ROUNDS = 900, 12


class Problem(NamedTuple):
    """Approximate `target` from `low` to `high`. Its error times `weight` is the result's relative error."""

    formula: str
    target: Callable
    weight: Callable
    low: float
    high: dict[str, float] | float
    terms: dict[str, int]


def odd(name, function, limit, **terms):
    def ratio(z):
        return function(mp.sqrt(z)) / mp.sqrt(z)

    formula = f"{name}(x) = x + x**3 * P(x**2) for |x| <= {limit}"
    return Problem(formula, lambda z: (ratio(z) - 1) / z, lambda z: z / ratio(z), 0, limit**2, terms)


ERF_IS_ONE = {"float32": 3.93, "float64": 5.93}
PROBLEMS = {
    "EXPM1": Problem(
        "expm1(x) = x + x**2 * P(x) for |x| <= 0.347",
        lambda x: (mp.expm1(x) - x) / x**2,
        lambda x: max(abs(x**2 / mp.expm1(x)), 0.05),  # the exchange needs a weight that never vanishes
        -0.347,
        0.347,
        {"float32": 5, "float64": 11},
    ),
    "COTH": Problem(
        "x / tanh(x) = 1 + x**2 * P(x**2) for |x| <= 0.174",
        lambda z: (mp.sqrt(z) * mp.coth(mp.sqrt(z)) - 1) / z,
        lambda z: z,
        0,
        0.174**2,
        {"float32": 2, "float64": 5},
    ),
    "ERF": Problem(
        "erf(x) = -expm1(-x - x * P(x)) for 0 <= x <= ERF_IS_ONE",
        lambda x: -mp.log(mp.erfc(x)) / x - 1,
        lambda x: x * mp.erfc(x) / mp.erf(x),
        0,
        ERF_IS_ONE,
        {"float32": 8, "float64": 22},
    ),
    "ATANH": odd("atanh", mp.atanh, 0.1716, float32=4, float64=7),
    "ATANH_TAIL": Problem(
        "atanh(x) = x + x**3 / 3 + x**5 * P(x**2) for |x| <= 0.1716",
        lambda z: (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1 - z / 3) / z**2,
        lambda z: max(z**2, 1e-5),
        0,
        0.1716**2,
        {"float64": 7},
    ),
    "SIN": odd("sin", mp.sin, 0.786, float32=3, float64=6),
    "COS": Problem(
        "cos(x) = 1 + x**2 * P(x**2) for |x| <= 0.786",
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z / mp.cos(mp.sqrt(z)),
        0,
        0.786**2,
        {"float32": 4, "float64": 7},
    ),
    "TAN": odd("tan", mp.tan, 0.786, float32=6, float64=15),
    "ASIN": odd("asin", mp.asin, 0.5, float32=5, float64=12),
    "ATAN": odd("atan", mp.atan, 1, float32=8, float64=20),
}


def fit(problem, dtype):
    """Remez's exchange on a grid. Gives the coefficients, rounded to `dtype`, and their largest error."""
    terms = problem.terms[dtype]
    low, high = problem.low, problem.high[dtype] if isinstance(problem.high, dict) else problem.high
    xs = [low + (high - low) * (1 - mp.cospi((i + 0.5) / mp.mpf(GRID))) / 2 for i in range(GRID)]
    targets, weights = list(map(problem.target, xs)), list(map(problem.weight, xs))

    def errors(coefficients):
        return [(mp.polyval(coefficients[::-1], x) - y) * w for x, y, w in zip(xs, targets, weights)]

    points = [int((i + 0.5) * GRID / (terms + 1)) for i in range(terms + 1)]
    for _ in range(ROUNDS):
        rows = [[*(xs[i] ** k for k in range(terms)), (-1) ** n / weights[i]] for n, i in enumerate(points)]
        coefficients = list(mp.lu_solve(mp.matrix(rows), mp.matrix([targets[i] for i in points])))[:terms]
        runs = itertools.groupby(enumerate(errors(coefficients)), lambda point: point[1] > 0)
        peaks = [max((abs(error), i) for i, error in run) for _, run in runs]
        while len(peaks) > terms + 1:
            peaks.pop(0 if peaks[0] < peaks[-1] else -1)
        points = [i for _, i in peaks]
    # Nine digits or more, rather than the shortest float32, since pow evaluates these in float64.
    rounded = [float(mp.nstr(c, 10 if dtype == "float32" else 20)) for c in coefficients]
    return rounded, max(map(abs, errors([mp.mpf(float(np.dtype(dtype).type(c))) for c in rounded])))


def erf_pieces():
    """The polynomials about each eighth. The first has no constant term, and the last is exactly 1."""
    first = Problem("", lambda x: mp.erf(x) / x, lambda x: 1, 0, 1 / 16, {"float32": 4})
    yield [0.0, *fit(first, "float32")[0]]
    for centre in np.arange(1, 31) / 8:
        piece = Problem("", lambda x, c=centre: mp.erf(c + x), lambda x: 1, -1 / 16, 1 / 16, {"float32": 5})
        yield fit(piece, "float32")[0]
    yield [1.0, 0.0, 0.0, 0.0, 0.0]


def main():
    print('"""Minimax polynomials P, lowest power first. Written by tools/fit_polynomials.py."""\n')
    print("from xops._ir.dtypes import float32, float64\n\n# fmt: off")
    print(f"ERF_IS_ONE = {ERF_IS_ONE}  # from here on, after rounding".replace("'", ""))
    for name, problem in PROBLEMS.items():
        print(f"\n# {problem.formula}\n{name} = {{")
        for dtype in problem.terms:
            coefficients, error = fit(problem, dtype)
            print(f"    {dtype}: (  # relative error {float(error):.1e}")
            print(textwrap.indent(textwrap.fill(", ".join(map(repr, coefficients)) + ",", 100), " " * 8))
            print("    ),")
        print("}")
    print("\n# erf(n / 8 + x) = P[n](x) for |x| <= 1 / 16, in float32\nERF_PIECES = (")
    for coefficients in erf_pieces():
        print(f"    {tuple(coefficients)},")
    print(")\n# fmt: on")


if __name__ == "__main__":
    main()
