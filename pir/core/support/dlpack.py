"""Other libraries' arrays, which may lie on a GPU."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

_CUDA_MEMORY = (2, 13)  # kDLCUDA and kDLCUDAManaged


def is_on_gpu(x: Any) -> bool:
    return hasattr(type(x), "__dlpack_device__") and x.__dlpack_device__()[0] in _CUDA_MEMORY


def is_cupy_array(x: Any) -> bool:
    return type(x) is getattr(sys.modules.get("cupy"), "ndarray", None)


def copy_to(xp: Any, x: Any) -> Any:
    """A row-major copy of `x` in NumPy or CuPy.

    CuPy's own `array` writes a zero of rank 0 by `memset`, which would turn -0.0 into 0.0.
    """
    if xp is not np and isinstance(x, float | np.floating | np.ndarray) and not np.ndim(x):
        number = np.asarray(x)[()]
        return xp.full((), number, number.dtype)
    return xp.array(x, order="C")


def on_host(x: Any) -> Any:
    """A NumPy copy of an array that is on a GPU, and anything else as it is."""
    return np.from_dlpack(x, device="cpu") if is_on_gpu(x) else x
