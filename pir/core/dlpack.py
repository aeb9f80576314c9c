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


def on_host(x: Any) -> Any:
    """A NumPy copy of an array that is on a GPU, and anything else as it is."""
    return np.from_dlpack(x, device="cpu") if is_on_gpu(x) else x
