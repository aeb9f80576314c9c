"""A strict stand-in for CuPy 14.2, on NumPy, written from CuPy's source.

It offers a part of what CuPy does and nothing else, goes wrong where CuPy does, refuses to mix host
and device arrays, and counts what would cost time on a GPU. Where a GPU's result is undefined, it
picks one that differs from NumPy's. A kernel that needs more of CuPy adds that here.
"""

from types import SimpleNamespace

import numpy as np
import scipy.fft

from tests.support.cupy_stand_in import modules, routines, ufuncs
from tests.support.cupy_stand_in.arrays import ndarray
from tests.support.cupy_stand_in.runtime import CUDARuntimeError, Device, machine


def module(name, **contents):
    made = type(routines)(name)
    vars(made).update(contents)
    return made


special = module("cupyx.scipy.special", **ufuncs.SPECIAL)
lapack = module("cupyx.lapack", gesv=routines.gesv)
_TRANSFORMS = [name + rank for name in ("fft", "ifft", "rfft", "irfft") for rank in ("", "n")]
_DECOMPOSITIONS = "det", "eigh", "eigvalsh", "qr", "svd"
fft = module("cupyx.scipy.fft", **{x: routines.like(getattr(scipy.fft, x)) for x in _TRANSFORMS})
linalg = module(
    "cupyx.scipy.linalg", lu_factor=routines.lu_factor, solve_triangular=routines.solve_triangular
)
cupyx = module("cupyx", errstate=routines.errstate, lapack=lapack)
cupy = module(
    "cupy",
    ndarray=ndarray,
    ufunc=ufuncs.ufunc,
    **ufuncs.UFUNCS,
    **routines.FUNCTIONS,
    lib=SimpleNamespace(stride_tricks=SimpleNamespace(as_strided=routines.as_strided)),
    linalg=SimpleNamespace(
        solve=routines.solve,
        cholesky=routines.cholesky,
        slogdet=routines.slogdet,
        **{x: routines.like(getattr(np.linalg, x)) for x in _DECOMPOSITIONS},
    ),
    cuda=SimpleNamespace(
        Device=Device,
        Module=modules.Module,
        runtime=SimpleNamespace(
            getDeviceCount=lambda: machine.device_count(), CUDARuntimeError=CUDARuntimeError
        ),
    ),
)
#: For `sys.modules`.
MODULES = {each.__name__: each for each in (cupy, cupyx, lapack, special, fft, linalg)}
