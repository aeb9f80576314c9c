"""CuPy's functions other than ufuncs."""

from contextlib import contextmanager
from functools import partial

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from tests.support.cupy_stand_in.arrays import (
    broadcast,
    broadcast_shape,
    converted,
    filled,
    launched,
    memory,
    ndarray,
    operand,
)
from tests.support.cupy_stand_in.runtime import machine, thread

FUNCTIONS = {}


def offered(function):
    FUNCTIONS[function.__name__] = function
    return function


@offered
def array(obj, dtype=None, *, order="K"):
    source = obj._memory if isinstance(obj, ndarray) else np.asarray(obj)
    if not isinstance(obj, ndarray):
        machine.counts["uploads"] += bool(source.ndim)
        source = source if source.ndim else filled(source)
    return launched(converted(source, dtype or source.dtype.newbyteorder("=")))


@offered
def asarray(a, dtype=None):
    if isinstance(a, ndarray) and a.device.id == thread.devices[-1]:
        return a.astype(dtype or a.dtype, copy=False)
    return array(a, dtype)


@offered
def ascontiguousarray(a, dtype=None):
    plain = a.astype(dtype or a.dtype, copy=not memory(a).flags.c_contiguous)
    return plain if plain.ndim else plain.reshape(1)


@offered
def from_dlpack(array):
    if array.__dlpack_device__()[0] != 2:
        raise TypeError("CPU arrays cannot be directly imported to CuPy.")
    return array.__dlpack__(stream=1)[...]


@offered
def empty(shape, dtype=float):
    made = launched(np.empty(shape, dtype))
    made._memory.reshape(-1).view(np.uint8).fill(1 if made.dtype == bool else 0x7B)
    machine.counts["launches"] -= 1
    return made


@offered
def full(shape, fill_value, dtype=None):
    return launched(np.full(shape, operand(fill_value), dtype))


@offered
def zeros(shape, dtype=float):
    return full(shape, 0, dtype)


@offered
def arange(start, *, dtype=None):
    assert isinstance(start, int)
    return launched(np.arange(start, dtype=dtype))


@offered
def broadcast_to(array, shape):
    return array._view(broadcast(memory(array), shape))


@offered
def broadcast_arrays(*args):
    return tuple(broadcast_to(x, broadcast_shape(*map(memory, args))) for x in args)


@offered
def expand_dims(a, axis):
    return a._view(np.expand_dims(memory(a), axis))


@offered
def flip(a, axis=None):
    return a._view(np.flip(memory(a), axis))


def as_strided(x, shape=None, strides=None):
    return ndarray(np.lib.stride_tricks.as_strided(memory(x), shape, strides))


@offered
def concatenate(tup, axis=0):
    return launched(np.concatenate(list(map(memory, tup)), axis))


@offered
def stack(tup, axis=0):
    return launched(np.stack(list(map(memory, tup)), axis))


@offered
def roll(a, shift, axis=None):
    return launched(np.roll(memory(a), shift, axis))


@offered
def tril(m, k=0):
    return launched(np.tril(memory(m), k))


@offered
def where(condition, x, y):
    return launched(np.where(memory(condition), operand(x), operand(y)))


@offered
def clip(a, a_min, a_max):
    x, low, high = memory(a), operand(a_min), operand(a_max)
    return launched(np.where(low > high, high, np.where(x < low, low, np.where(x > high, high, x))))


@offered
def matmul(a, b, out=None):
    product = launched(np.matmul(memory(a), memory(b)))
    if out is not None:
        assert (out.shape, out.dtype) == (product.shape, product.dtype)
        memory(out)[...] = memory(product)
    return product if out is None else out


@offered
def nonzero(a):
    machine.counts["syncs"] += 1
    return tuple(map(launched, np.nonzero(memory(a))))


@offered
def extract(condition, a):
    assert a.shape == condition.shape
    return a.ravel()[nonzero(condition.ravel())]


@offered
def argsort(a, axis=-1, kind=None):
    """A vector is sorted by its bits, which puts a NaN with a minus sign first."""
    assert kind in (None, "stable")
    x = memory(a)
    if x.ndim == 1:
        return launched(np.lexsort([x, ~(np.isnan(x) & np.signbit(x))]))
    return launched(np.argsort(x, axis, kind="stable"))


@offered
def sort(a, axis=-1, kind=None):
    return launched(np.take_along_axis(memory(a), memory(argsort(a, axis, kind)), axis))


@offered
def searchsorted(a, v, side="left"):
    return launched(np.searchsorted(memory(a), memory(v), side))


@offered
def get_default_memory_pool():
    return machine.pool


@offered
def fuse(*, kernel_name):
    def one_launch(function, *arrays):
        before = machine.counts["launches"]
        result = function(*arrays)
        machine.counts["launches"] = before + 1
        return result

    return lambda function: partial(one_launch, function)


@contextmanager
def errstate(*, linalg):
    outer, thread.linalg = thread.linalg, linalg
    try:
        yield
    finally:
        thread.linalg = outer


def require_square(a):
    if a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")


def report(has_failed):
    """Silent on a matrix that does not suit, unless told to synchronise and check."""
    machine.counts["syncs"] += thread.linalg == "raise"
    if has_failed and thread.linalg == "raise":
        raise np.linalg.LinAlgError("Error reported in cuSOLVER")


def gesv(a, b):
    """Overwrites `a` with its factors and `b` with the solution."""
    assert a.flags.f_contiguous and b.flags.f_contiguous and a.ndim == 2
    getrf, getrs = get_lapack_funcs(("getrf", "getrs"), dtype=a.dtype)
    memory(a)[...], pivots, info = getrf(memory(a))
    report(info)
    memory(b)[...], _ = getrs(memory(a), pivots, memory(b))


def solve(a, b):
    require_square(a)
    if a.shape[:-1] != b.shape[:-1]:
        raise ValueError("a must have (..., M, M) shape and b must have (..., M, K)")
    if a.ndim > 2 and a.size and not b.size:  # the step between its pointers into `b` is zero
        raise ZeroDivisionError("division by zero")
    is_singular = (np.linalg.slogdet(memory(a)).sign == 0).any()
    report(is_singular)
    return (
        full(b.shape, 7, b.dtype)
        if is_singular
        else launched(np.linalg.solve(memory(a), memory(b)))
    )


def slogdet(a):
    """Of the transpose, which is how cuBLAS reads a row-major matrix."""
    return tuple(map(launched, np.linalg.slogdet(memory(a).mT)))


def cholesky(a):
    """From the first bad pivot on, a single matrix is left as it was, and a batch holds NaN."""
    require_square(a)
    factors = np.tril(memory(a))
    for x in (factors[index] for index in np.ndindex(a.shape[:-2])):
        for k in range(len(x)):
            column = x[k:, k] - x[k:, :k] @ x[k, :k].conj()
            column[0] = column[0].real
            if column[0].real <= 0:
                report(True)
                x[:] = x if a.ndim == 2 else np.nan
                break
            x[k:, k] = column / np.sqrt(column[0])
    report(False)
    return launched(factors)


def like(function):
    """One of CuPy's that gives what NumPy's or SciPy's does."""

    def call(*args, **options):
        arrays = [memory(x) if isinstance(x, ndarray | np.ndarray) else x for x in args]
        found = function(*arrays, **options)
        return tuple(map(launched, found)) if isinstance(found, tuple) else launched(found)

    return call


def lu_factor(a, check_finite):
    """It takes no batch, and synchronises to warn of a singular matrix."""
    assert a.ndim == 2
    machine.counts["syncs"] += 1
    return tuple(map(launched, get_lapack_funcs("getrf", dtype=a.dtype)(memory(a))[:2]))


def solve_triangular(a, b, lower, unit_diagonal, check_finite):
    """It does not broadcast a batch."""
    assert a.shape[:-1] == b.shape[:-1]
    trsm, x = get_blas_funcs("trsm", dtype=a.dtype), memory(b).copy()
    for index in np.ndindex(a.shape[:-2]):
        x[index] = trsm(1, memory(a)[index], x[index], lower=lower, diag=unit_diagonal)
    return launched(x)
