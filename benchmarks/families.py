"""Each family of ops alone, under `jit`, against the same expression in NumPy or SciPy.

python benchmarks/families.py [names ...]
"""

import argparse
from functools import partial

import numpy as np
from scipy import special
from timing import median_seconds

import pir

SIDES = (8, 100, 1000)


def updated(x, y, i):
    x = x.copy()
    np.add.at(x, i, y)
    return x


# Functions of two square matrices and a row of indices. A pair is pir's and then NumPy's.
FAMILIES = {
    "arithmetic": lambda x, y, i: x * y + x,
    "divide, sqrt": lambda x, y, i: np.sqrt(x) / y,
    "compare, where": lambda x, y, i: np.where(x > y, x, 0),
    "cast": lambda x, y, i: x.astype("int32"),
    "float16": lambda x, y, i: x.astype("float16") * 2,
    "integer divide": lambda x, y, i: (x * 1000).astype("int32") // 7,
    "round": lambda x, y, i: np.floor(x),
    "exp": lambda x, y, i: np.exp(x),
    "log": lambda x, y, i: np.log(x),
    "tanh": lambda x, y, i: np.tanh(x),
    "sin": lambda x, y, i: np.sin(x),
    "atan2": lambda x, y, i: np.arctan2(x, y),
    "pow": lambda x, y, i: x**y,
    "erf": (lambda x, y, i: pir.erf(x), lambda x, y, i: special.erf(x)),
    "sum": lambda x, y, i: x.sum(),
    "sum of rows": lambda x, y, i: x.sum(1),
    "max of columns": lambda x, y, i: x.max(0),
    "argmax of rows": lambda x, y, i: x.argmax(1),
    "argmax of columns": lambda x, y, i: x.argmax(0),
    "variance": lambda x, y, i: x.var(1),
    "softmax": (lambda x, y, i: pir.softmax(x, axis=1), lambda x, y, i: special.softmax(x, 1)),
    "cumsum of rows": lambda x, y, i: np.cumsum(x, 1),
    "cumsum of columns": lambda x, y, i: np.cumsum(x, 0),
    "sort": lambda x, y, i: np.sort(x),
    "argsort": lambda x, y, i: np.argsort(x, kind="stable"),
    "transpose": lambda x, y, i: x.T.copy(),
    "slice": lambda x, y, i: x[::2, ::-3].copy(),
    "concat": lambda x, y, i: np.concatenate([x, y], 1),
    "roll": lambda x, y, i: np.roll(x, 3, 1),
    "pad": lambda x, y, i: np.pad(x, 2),
    "take rows": lambda x, y, i: x[i],
    "take columns": lambda x, y, i: x[:, i],
    "scatter": (lambda x, y, i: x.at[i].add(y), updated),
    "matrix by vector": lambda x, y, i: x @ y[0],
    "matmul": lambda x, y, i: x @ y.T,
    "einsum": lambda x, y, i: np.einsum("ij,ij->j", x, y),
    "solve": lambda x, y, i: np.linalg.solve(x, y[0]),
    "random": (
        lambda x, y, i: pir.random.normal(i[0], x.shape, x.dtype),
        lambda x, y, i: np.random.default_rng(i[0]).standard_normal(x.shape, x.dtype),
    ),
}


def speedup(family, side, dtype):
    ours, theirs = family if isinstance(family, tuple) else (family, family)
    rng = np.random.default_rng(0)
    args = (*rng.uniform(0.1, 3, (2, side, side)).astype(dtype), rng.integers(side, size=side))
    compiled = pir.jit(ours)
    compiled(*args)
    pir_time, numpy_time = (median_seconds(partial(f, *args), 0.05) for f in (compiled, theirs))
    return numpy_time / pir_time


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=FAMILIES)
    names = parser.parse_args().names
    if unknown := set(names) - set(FAMILIES):
        parser.error(f"there is no family {unknown.pop()!r}")
    cases = [(side, dtype) for dtype in ("float32", "float64") for side in SIDES]
    print("| NumPy's time over pir's |", *(f"{t} {n}x{n} |" for n, t in cases))
    print("|---|" + "--:|" * len(cases))
    for name in names:
        print(f"| {name} |", *(f"{speedup(FAMILIES[name], *case):.1f} |" for case in cases))


if __name__ == "__main__":
    main()
