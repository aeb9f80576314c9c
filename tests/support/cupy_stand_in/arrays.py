"""`cupy.ndarray`. Its operators are added in `ufuncs.py`."""

from itertools import dropwhile
from types import SimpleNamespace

import numpy as np

from tests.support.cupy_stand_in.runtime import Device, machine, thread

_MISMATCH = "operands could not be broadcast together with"


def memory(x):
    """What a kernel sees of an argument that must be an array on the current device."""
    if not isinstance(x, ndarray):
        raise TypeError(f"Unsupported type {type(x)}")
    if x.device.id != thread.devices[-1]:
        raise ValueError("The device where the array resides is different from the current device")
    return x._memory


def operand(x):
    return x if isinstance(x, int | float | complex | np.generic) else memory(x)


def launched(result, order="C"):
    """A kernel's result: a new array, of rank 0 where NumPy has a scalar."""
    machine.counts["launches"] += 1
    made = ndarray(np.array(result, order=order))
    made._allocation = machine.pool.malloc(made.nbytes)
    return made


def converted(x, dtype):
    """A float that does not fit an integer saturates, and NaN becomes 0."""
    x, dtype = np.asarray(x), np.dtype(dtype)
    with np.errstate(all="ignore"):
        if x.dtype.kind != "f" or dtype.kind not in "iu":
            return x.astype(dtype)
        limits, x = np.iinfo(dtype), np.nan_to_num(x.astype(np.float64), nan=0)
        inside = np.maximum(x, limits.min).astype(dtype)
    return np.where(x >= limits.max, dtype.type(limits.max), inside)


def filled(number):
    """What `ndarray.fill` writes. It sets a zero of either sign by `memset`."""
    return np.zeros_like(number) if number == 0 else number


def broadcast_shape(*arrays):
    """As in a ufunc, with CuPy's wording of a mismatch."""
    shapes = list(map(np.shape, arrays))
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"{_MISMATCH} shapes {' '.join(map(str, shapes))}") from None


def broadcast(x, shape):
    try:
        return np.broadcast_to(x, shape)
    except ValueError:
        raise ValueError(f"{_MISMATCH} shape {x.shape} and requested shape {shape}") from None


def wrapped(subscript, shape):
    """Integers are checked. Arrays wrap round, those of rank 0 and NumPy's too."""
    entries = list(subscript) if isinstance(subscript, tuple) else [subscript]
    axis, named = 0, sum(x is not None and x is not ... for x in entries)
    for k, entry in enumerate(entries):
        if isinstance(entry, slice):
            assert not any(isinstance(x, ndarray) for x in (entry.start, entry.stop, entry.step))
        elif isinstance(entry, ndarray | np.ndarray):
            indices = entry if isinstance(entry, np.ndarray) else memory(entry)
            assert indices.dtype.kind in "iu"
            entries[k] = np.asarray(indices.astype(np.int64) % max(shape[axis], 1))
        axis += len(shape) - named if entry is ... else entry is not None
    has_arrays = any(isinstance(x, np.ndarray) for x in entries)
    return (*entries, *([] if any(x is ... for x in entries) else [...])), has_arrays


def view_method(name):
    return lambda self, *args: self._view(getattr(self._memory, name)(*args))


def reduction(name):
    def reduce(self, axis=None, *, keepdims=False):
        return launched(getattr(memory(self), name)(axis, keepdims=keepdims))

    return reduce


def arg_reduction(name):
    def reduce(self, axis=None, *, keepdims=False):
        """Of several NaNs, the last."""
        x = memory(self)
        is_nan, first = np.flip(x != x, axis), getattr(x, name)(axis, keepdims=keepdims)
        last_nan = x.shape[axis] - 1 - is_nan.argmax(axis, keepdims=keepdims)
        return launched(np.where(is_nan.any(axis, keepdims=keepdims), last_nan, first))

    return reduce


class ndarray:
    __hash__ = None

    def __init__(self, memory, base=None):
        self._memory, self.base = memory, base
        self.device = Device() if base is None else base.device
        self.shape, self.dtype, self.strides = memory.shape, memory.dtype, memory.strides
        self.ndim, self.size, self.nbytes = memory.ndim, memory.size, memory.nbytes

    def _view(self, result):
        if result.size and not np.may_share_memory(result, self._memory):
            return launched(result)
        result.flags.writeable = True
        return ndarray(result, self if self.base is None else self.base)

    @property
    def flags(self):
        flags = self._memory.flags
        return SimpleNamespace(c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous)

    @property
    def data(self):
        return SimpleNamespace(ptr=self._memory.ctypes.data)

    @property
    def T(self):
        return self.transpose()

    @property
    def real(self):
        return self._view(self._memory.real)

    @property
    def imag(self):
        return (
            self._view(self._memory.imag) if self.dtype.kind == "c" else launched(0 * memory(self))
        )

    reshape, transpose, squeeze = map(view_method, ("reshape", "transpose", "squeeze"))
    ravel, swapaxes, view, diagonal = map(view_method, ("ravel", "swapaxes", "view", "diagonal"))
    any, all, max, min, sum = map(reduction, ("any", "all", "max", "min", "sum"))
    argmax, argmin = map(arg_reduction, ("argmax", "argmin"))

    def cumsum(self, axis=None, dtype=None):
        return launched(memory(self).cumsum(axis, dtype))

    def cumprod(self, axis=None, dtype=None):
        return launched(memory(self).cumprod(axis, dtype))

    def copy(self, order="C"):
        return launched(self._memory, order)

    def astype(self, dtype, *, copy=True):
        if not copy and self.dtype == dtype:
            return self
        return launched(converted(memory(self), dtype))

    def take(self, indices, axis):
        return launched(memory(self).take(memory(indices), axis, mode="wrap"))

    def __getitem__(self, subscript):
        subscript, has_arrays = wrapped(subscript, self.shape)
        part = self._memory[subscript]
        return launched(part) if has_arrays else self._view(part)

    def __setitem__(self, subscript, value):
        """Of several writes to one element, the first wins."""
        (subscript, has_arrays), x = wrapped(subscript, self.shape), memory(self)
        machine.counts["launches"] += 1
        value = memory(value) if isinstance(value, ndarray) else filled(operand(value))
        value = np.reshape(value, tuple(dropwhile(lambda size: size == 1, np.shape(value))))
        if not has_arrays:
            if broadcast_shape(value, x[subscript]) != x[subscript].shape:
                raise ValueError("Out shape is mismatched")
            x[subscript] = converted(value, x.dtype)
            return
        places = np.arange(x.size).reshape(x.shape)[subscript]
        values = broadcast(converted(value, x.dtype), places.shape)
        x.flat[places.ravel()[::-1]] = values.ravel()[::-1]

    def __len__(self):
        return len(self._memory)

    def __iter__(self):
        return (self[k] for k in range(len(self)))

    def get(self):
        machine.counts["syncs"] += 1
        return np.array(self._memory, order="C")

    def tolist(self):
        return self.get().tolist()

    def tobytes(self):
        return self.get().tobytes()

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __array__(self, dtype=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __dlpack_device__(self):
        return 2, self.device.id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        """On the device, the array stands for its own capsule."""
        return self.get().__dlpack__(max_version=max_version) if dl_device == (1, 0) else self
