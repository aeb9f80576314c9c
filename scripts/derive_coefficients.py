"""Derives the polynomials and constants of the elementary functions in generated code.

    python scripts/derive_coefficients.py > lowering/codegen/math/coefficients.py

Each polynomial is the minimax fit, by Remez's exchange on a grid, that least disturbs the relative
error of the function that uses it.
"""

import itertools
import textwrap
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np

mp.mp.prec = 240
DTYPES = np.float32, np.float64
GRID_POINTS = 600


class Fit(NamedTuple):
    meaning: str
    target: Callable
    weight: Callable  # the function's relative error for each unit of the polynomial's error
    intervals: tuple  # for each dtype, or one for both
    terms: tuple[int, int]  # for each dtype


def of_root(function):
    """`function(r)` as a function of `r * r`."""
    return lambda z: function(mp.sqrt(z))


def scaled_erfc(u):
    a = 2 * (1 + u) / (1 - u)
    return mp.erfc(a) * mp.exp(a * a) * (a + 2)


# A reduced argument may overshoot a little, since the multiple taken from it is rounded.
HALF_LN2, QUARTER_PI = 1.001 * mp.ln2 / 2, 1.02 * mp.pi / 4

FITS = {
    "EXP": Fit(
        "exp(r) = 1 + r P(r)",
        lambda r: mp.expm1(r) / r,
        lambda r: r / mp.exp(r),
        ((-HALF_LN2, HALF_LN2),),
        (5, 11),
    ),
    "EXPM1": Fit(
        "expm1(r) = r + r^2 P(r)",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / mp.expm1(r),
        ((-HALF_LN2, HALF_LN2),),
        (5, 10),
    ),
    "COTH": Fit(
        "r coth(r) = 1 + r^2 P(r^2)",
        of_root(lambda r: (r * mp.coth(r) - 1) / r**2),
        lambda z: z,
        ((0, (HALF_LN2 / 2) ** 2),),
        (2, 5),
    ),
    "LOG": Fit(
        "2 atanh(s) = 2 s + s^3 P(s^2)",
        of_root(lambda s: 2 * (mp.atanh(s) - s) / s**3),
        lambda z: z / 2,
        ((0, 0.04),),
        (3, 7),
    ),
    "LONG_LOG": Fit(
        "2 atanh(s) = 2 s + 2/3 s^3 + s^5 P(s^2)",
        of_root(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5),
        lambda z: z**2 / 2,
        ((0, 0.04),),
        (3, 8),
    ),
    "SIN": Fit(
        "sin(r) = r + r^3 P(r^2)",
        of_root(lambda r: (mp.sin(r) - r) / r**3),
        of_root(lambda r: r**3 / mp.sin(r)),
        ((0, QUARTER_PI**2),),
        (3, 6),
    ),
    "COS": Fit(
        "cos(r) = 1 + r^2 P(r^2)",
        of_root(lambda r: (mp.cos(r) - 1) / r**2),
        of_root(lambda r: r**2 / mp.cos(r)),
        ((0, QUARTER_PI**2),),
        (3, 6),
    ),
    "COT": Fit(
        "r cot(r) = 1 + r^2 P(r^2)",
        of_root(lambda r: (r * mp.cot(r) - 1) / r**2),
        of_root(lambda r: r * mp.tan(r)),
        ((0, QUARTER_PI**2),),
        (4, 9),
    ),
    "ASIN": Fit(
        "asin(t) = t + t^3 P(t^2)",
        of_root(lambda t: (mp.asin(t) - t) / t**3),
        of_root(lambda t: t**3 / mp.asin(t)),
        ((0, 0.25),),
        (5, 12),
    ),
    "ATAN": Fit(
        "atan(t) = t + t^3 P(t^2)",
        of_root(lambda t: (mp.atan(t) - t) / t**3),
        of_root(lambda t: t**3 / mp.atan(t)),
        ((0, 1),),
        (8, 20),
    ),
    "ERF": Fit(
        "erf(a) = -expm1(-a - a P(a))",
        lambda a: -mp.log(mp.erfc(a)) / a - 1,
        lambda a: a * mp.erfc(a) / mp.erf(a),
        ((0, 4), (0, 6)),
        (8, 22),
    ),
    "ERFC": Fit(
        "erfc(a) = exp(-a^2) (1 + P((a - 2) / (a + 2))) / (a + 2)",
        lambda u: scaled_erfc(u) - 1,
        lambda u: 1 / scaled_erfc(u),
        ((-1, 0.68), (-1, 0.87)),
        (11, 25),
    ),
}

CONSTANTS = {
    "LN2": (mp.ln2, 2),
    "LOG10_2": (mp.log10(2), 2),
    "TWO_THIRDS": (mp.mpf(2) / 3, 2),
    "HALF_PI": (mp.pi / 2, 3),
}


def minimax(fit, interval, terms):
    """The coefficients from the constant term up, and the largest weighted error."""
    low, high = map(mp.mpf, interval)
    angles = (mp.pi * (k + 0.5) / GRID_POINTS for k in range(GRID_POINTS))
    grid = [low + (high - low) * (1 - mp.cos(angle)) / 2 for angle in angles]
    targets, weights = [fit.target(x) for x in grid], [abs(fit.weight(x)) for x in grid]
    nodes = np.linspace(0, GRID_POINTS - 1, terms + 3).astype(int)[1:-1].tolist()
    while True:
        rows = [
            [*(grid[k] ** power for power in range(terms)), (-1) ** row / weights[k]]
            for row, k in enumerate(nodes)
        ]
        *coefficients, _ = mp.lu_solve(rows, [targets[k] for k in nodes])
        errors = [
            weight * (np.polyval(coefficients[::-1], x) - target)
            for x, target, weight in zip(grid, targets, weights)
        ]
        sizes = list(map(abs, errors))
        runs = itertools.groupby(range(GRID_POINTS), list(map(mp.sign, errors)).__getitem__)
        peaks = [max(run, key=sizes.__getitem__) for _, run in runs]
        while len(peaks) > terms + 1:
            peaks.pop(0 if sizes[peaks[0]] < sizes[peaks[-1]] else -1)
        if peaks == nodes:
            return coefficients, max(sizes)
        nodes = peaks


def pieces(value, count, dtype):
    """Floats that add up to `value`. Each is rounded down, so that all are positive."""
    for _ in range(count):
        piece = mp.fadd(value, 0, prec=np.finfo(dtype).nmant + 1, rounding="d")
        value -= piece
        yield piece


def print_table(name, comment, rows):
    print(f"\n# {comment}\n{name} = {{")
    for dtype, row in zip(DTYPES, rows):
        numbers = ", ".join(repr(float(dtype(float(x)))) for x in row)
        entry = f"{dtype.__name__.upper()}: ({numbers}),"
        print(textwrap.fill(entry, 100, initial_indent=" " * 4, subsequent_indent=" " * 14))
    print("}")


def main():
    print(
        '"""Written by scripts/derive_coefficients.py. Polynomials start at the constant term."""'
    )
    print("\nfrom pir.core.ir.types import FLOAT32, FLOAT64\n\n# fmt: off")
    for name, fit in FITS.items():
        rows, errors = zip(*map(minimax, [fit] * 2, fit.intervals * 2, fit.terms))
        bits = " and ".join(f"{float(-mp.log(error, 2)):.1f}" for error in errors)
        print_table(name, f"{fit.meaning}, to {bits} bits.", rows)
    for name, (value, count) in CONSTANTS.items():
        rows = [pieces(+value, count, dtype) for dtype in DTYPES]
        print_table(name, f"{mp.nstr(value, 6)}... as a sum of positive floats.", rows)


if __name__ == "__main__":
    main()
