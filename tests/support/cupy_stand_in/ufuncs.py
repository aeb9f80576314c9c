"""`cupy.ufunc`, with CuPy's formulas wherever they are not NumPy's."""

from functools import partialmethod

import numpy as np
import scipy.special

from tests.support.cupy_stand_in.arrays import launched, memory, ndarray, operand, wrapped
from tests.support.cupy_stand_in.routines import matmul
from tests.support.cupy_stand_in.runtime import machine

NAMES = """absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and bitwise_or
bitwise_xor cbrt ceil conjugate copysign cos cosh divide equal exp exp2 expm1 floor floor_divide
fmod greater greater_equal hypot invert isfinite isinf isnan left_shift less less_equal log log10
log1p log2 logaddexp logical_and logical_not logical_or logical_xor maximum minimum multiply
negative nextafter not_equal positive power reciprocal remainder right_shift rint sign signbit sin
sinh sqrt square subtract tan tanh trunc"""
SPECIAL_NAMES = """beta betainc betaincinv betaln binom dawsn digamma entr erf erfc erfcinv erfcx
erfi erfinv gamma gammainc gammaincc gammainccinv gammaincinv gammaln gammasgn i0 i0e i1 i1e j0 j1
k0 k0e k1 k1e log_ndtr logit ndtri ndtri_exp poch psi rel_entr rgamma y0 y1 zeta"""
TINY = np.finfo(np.float32).tiny


def flushed(x):
    """CuPy compiles with -ftz=true."""
    if getattr(x, "dtype", None) != np.float32:
        return x
    return np.where(np.abs(x) < TINY, np.copysign(np.float32(0), x), x)


def is_float(*operands):
    return np.result_type(*operands).kind in "fc"


def floor_divide(x, y):
    return np.floor(x / y) if is_float(x, y) else np.floor_divide(x, y)


def remainder(x, y):
    return x - floor_divide(x, y) * y if is_float(x, y) else np.remainder(x, y)


def fmod(x, y):
    if is_float(x, y):
        return np.fmod(x, y)
    return np.where(y == 0, 0, np.fmod(x, y, dtype=np.float64)).astype(np.result_type(x, y))


def power(x, y):
    return np.power(x, y) if is_float(x, y) else np.power(x, np.maximum(y, 0)) * (y >= 0)


def reciprocal(x):
    return np.reciprocal(x) if is_float(x) else np.where(x == 0, 0, np.reciprocal(x))


def left_shift(x, count):
    return np.left_shift(x, count & (8 * np.result_type(x, count).itemsize - 1))


def right_shift(x, count):
    return np.right_shift(x, count & (8 * np.result_type(x, count).itemsize - 1))


class ufunc:
    def __init__(self, name, formula):
        self.__name__, self._formula = name, formula

    def __call__(self, *operands, out=None):
        with np.errstate(all="ignore"):
            result = flushed(self._formula(*(flushed(operand(x)) for x in operands)))
        (out,) = out if isinstance(out, tuple) else (out,)
        if out is None:
            return launched(result)
        assert all(step or size < 2 for step, size in zip(out.strides, out.shape)) or not out.size
        machine.counts["launches"] += 1
        np.copyto(memory(out), result)
        return out

    def reduce(self, array, axis=0, dtype=None, out=None, keepdims=False):
        if self.__name__ not in ("add", "multiply"):
            raise NotImplementedError(f"`cupy_{self.__name__}.reduce` is not supported yet")
        return launched(self._formula.reduce(memory(array), axis, dtype, None, keepdims))

    def at(self, a, indices, b):
        loops = {"add": "ilqILQefd", "maximum": "ilqfd"}
        if self.__name__ not in loops:
            raise NotImplementedError(f"`cupy_{self.__name__}.at` is not supported yet")
        if a.dtype.char not in loops[self.__name__]:
            raise TypeError(f"cupy.{self.__name__}.at does not support {a.dtype}")
        machine.counts["launches"] += 1
        self._formula.at(memory(a), wrapped(indices, a.shape)[0], operand(b))


UFUNCS = {name: ufunc(name, globals().get(name) or getattr(np, name)) for name in NAMES.split()}
UFUNCS["abs"] = UFUNCS["absolute"]
SPECIAL = {name: ufunc(name, getattr(scipy.special, name)) for name in SPECIAL_NAMES.split()}

ARITHMETIC = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "power",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "left_shift",
    "rshift": "right_shift",
}
OTHER_OPERATORS = {
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "eq": "equal",
    "ne": "not_equal",
    "neg": "negative",
    "abs": "absolute",
    "invert": "invert",
    "matmul": "matmul",
}


def dispatch(self, numpys, method, *operands):
    """NumPy's ufuncs, and so the operators, give way to any other type that has this method."""
    if not all(
        isinstance(x, ndarray | np.ndarray | np.generic | int | float | complex) for x in operands
    ):
        return NotImplemented
    return (matmul if numpys is np.matmul else UFUNCS[numpys.__name__])(*operands)


ndarray.__array_ufunc__ = dispatch
for dunder, name in (ARITHMETIC | OTHER_OPERATORS).items():
    f = getattr(np, name)
    setattr(ndarray, f"__{dunder}__", partialmethod(f))  # with no frame, like compiled code
    if dunder in ARITHMETIC:
        setattr(ndarray, f"__r{dunder}__", lambda y, x, f=f: f(x, y))
        setattr(ndarray, f"__i{dunder}__", lambda x, y, f=UFUNCS[name]: f(x, y, out=x))
