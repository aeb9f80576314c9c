"""The op table. Each module here has the `ROWS` of one family, which `test_op_table.py` runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pir.dialects import pd_op

# The first dtype of a row meets all of its cases, and is the one that is differentiated.
FLOATS = ("float64", "float32", "float16")
INTEGERS = ("int64", "int32", "int16", "int8", "uint8", "uint64")
COMPLEX = ("complex128", "complex64")
NUMBERS = FLOATS + INTEGERS
ALL = (*NUMBERS, "bool")
FEW = ("float64", "int32")  # for functions whose ops have rows of their own

SMALL, LARGE = (2, 3), (5, 19)  # in registers; in vectors, with a tail
SHAPES = [(), (0, 3), SMALL, LARGE]


@dataclass(frozen=True)
class Drawn:
    """A random operand from `low` to `high`, in the dtype being tested unless it has its own."""

    shape: tuple[int, ...]
    low: float = -3
    high: float = 3
    dtype: str | None = None

    def __call__(self, rng, dtype):
        dtype = np.dtype(self.dtype or dtype)
        if dtype.kind == "f":
            return np.asarray(rng.uniform(self.low, self.high, self.shape), dtype)
        if dtype.kind == "c":
            return np.asarray(
                rng.uniform(self.low, self.high, self.shape) + 1j * rng.uniform(-1, 1, self.shape),
                dtype,
            )
        if dtype.kind == "b":
            return np.asarray(rng.random(self.shape) < 0.5)
        low = max(np.ceil(self.low), np.iinfo(dtype).min)
        return np.asarray(rng.integers(low, self.high, self.shape, endpoint=True), dtype)


def indices(shape, size):
    """Indices into an axis of `size`, negative ones too."""
    return Drawn(shape, -size, size - 1, "int64")


class Case:
    """Operands, and keyword arguments for both the op and its reference.

    An operand is a shape, a fixed array, or a function of `(rng, dtype)` such as a `Drawn`.
    """

    def __init__(self, *operands, **options):
        self.operands = [Drawn(x) if isinstance(x, tuple) else x for x in operands]
        self.options = options

    def arrays(self, rng, dtype):
        return [x(rng, dtype) if callable(x) else np.asarray(x) for x in self.operands]


@dataclass
class Row:
    """Holds `pd_op.<op>`, or a function `call` that builds it, against `reference` on NumPy.

    A function that is no op of its own may have a row too, under its name.
    List cases from small to large: the dtypes after the first meet the last case, and take turns
    at the others.
    """

    op: str
    reference: Callable
    cases: Sequence[Case]
    dtypes: Sequence[str] = ALL
    call: Callable | None = None
    #: False where finite differences are not the derivative, as for `stop_gradient`.
    differentiable: bool = True
    #: False if it needs static shapes.
    dynamic: bool = True
    #: False if its result's shape depends on data, so that it stays on array kernels.
    native: bool = True

    def __post_init__(self):
        self.call = self.call or getattr(pd_op, self.op)


def unary(op, reference, dtypes=ALL, domain=(-3, 3), **settings):
    """The row of an elementwise op."""
    return Row(op, reference, [Case(Drawn(s, *domain)) for s in SHAPES], dtypes, **settings)


def binary(op, reference, dtypes=ALL, left=(-3, 3), right=(-3, 3), **settings):
    """The row of an elementwise op of two operands, which broadcast."""
    shapes = [((), ()), ((0, 3), (3,)), ((2, 1), (3,)), (LARGE, LARGE[1:])]
    cases = [Case(Drawn(x, *left), Drawn(y, *right)) for x, y in shapes]
    return Row(op, reference, cases, dtypes, **settings)
