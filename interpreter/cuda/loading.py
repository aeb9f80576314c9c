"""Importing CuPy, and saying what is missing if that gives no device."""

from __future__ import annotations

import importlib

from pir.core.definition import Namespace
from pir.core.diagnostics.errors import Error

_INSTALL = 'pip install "cupy-cuda12x[ctk]" for CUDA 12, or "cupy-cuda13x[ctk]" for CUDA 13'
_NO_DEVICE = 100  # cudaErrorNoDevice


def import_cupy() -> Namespace:
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        problem = "is not installed" if error.name == "cupy" else f"cannot be imported: {error}"
        raise Error(f"CUDA needs CuPy, which {problem}", hint=_INSTALL) from None


def require_device(cupy: Namespace, number: int) -> None:
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        if error.status != _NO_DEVICE:
            hint = "install NVIDIA's driver, no older than CuPy's CUDA; nvidia-smi tests it"
            raise Error("there is no working CUDA driver", str(error), hint=hint) from None
        count = 0
    if number >= count:
        raise Error(
            f"there is no CUDA device {number}: the driver finds {count or 'none'}",
            hint="see nvidia-smi, and CUDA_VISIBLE_DEVICES if it is set; devices count from 0",
        )
