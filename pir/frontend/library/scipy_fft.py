"""SciPy's cosine and sine transforms, each as a part of a Fourier transform of twice the size."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pir.core.building.operands import as_tensor
from pir.core.building.value import Tensor
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import complex_dtype
from pir.dialects import pd_op
from pir.dialects.pd_op.fft import OPPOSITE
from pir.dialects.pd_op.support.promotion import floating, widened
from pir.dialects.pd_op.support.shape_rules import static_size
from pir.frontend.array_api import fft

__all__ = ["dct", "dctn", "dst", "dstn", "idct", "idctn", "idst", "idstn"]


def _transform(x: Tensor, is_sine: bool, kind: int, norm: str) -> Tensor:
    """Of each row: twice the sum over `j` of `x[j] * cos(pi * (k + a) * (j + b) / half)`."""
    if x.dtype.kind == "c":
        return pd_op.complex(*(_transform(part, is_sine, kind, norm) for part in (x.real, x.imag)))
    whole, steps = int(is_sine), np.arange(n := static_size(x, -1))
    a, b = {1: (whole, whole), 2: (whole, 0.5), 3: (0.5, whole), 4: (0.5, 0.5)}[kind]
    if min(n, half := n + (2 * whole - 1) * (kind == 1)) < 1:
        raise Error(f"there is no transform of type {kind} and size {n}")
    # A point on an axis of symmetry has no mirror image, and so counts half.
    share_in, share_out = (np.where((steps + shift) % half, 1, 0.5) for shift in (b, a))
    before, after = np.sqrt([share_in, share_out]) if norm == "ortho" else (share_in, 1)
    before = before * np.exp(-1j * np.pi * a * steps / half)
    after = 2 * after * 1j**whole * np.exp(-1j * np.pi * (steps + a) * b / half)
    dtype = complex_dtype(x.dtype)
    spectrum = fft.fft(x * before.astype(dtype), 2 * half, norm=norm)[..., :n]
    return (spectrum * after.astype(dtype)).real


def _family(is_sine: bool, inverse: bool) -> tuple[Callable[..., Tensor], ...]:
    def several(
        x: Tensor, type: int = 2, s: Any = None, axes: Any = None, norm: str | None = None
    ) -> Tensor:
        if type not in (1, 2, 3, 4):
            raise Error(f"the type must be from 1 to 4, not {type!r}")
        x, norm = widened(floating(as_tensor(x))), norm or "backward"
        if inverse:
            type, norm = {2: 3, 3: 2}.get(type, type), OPPOSITE.get(norm, norm)
        x = fft.fitted(x, sizes := fft.sizes_by_axis(x, s, axes))
        for axis, _ in sizes:
            x = np.moveaxis(_transform(np.moveaxis(x, axis, -1), is_sine, type, norm), -1, axis)
        return x

    def one(
        x: Tensor, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None
    ) -> Tensor:
        return several(x, type, None if n is None else [n], [axis], norm)

    one.__name__ = "i" * inverse + ("dst" if is_sine else "dct")
    several.__name__ = f"{one.__name__}n"
    return one, several


dct, dctn = _family(is_sine=False, inverse=False)
idct, idctn = _family(is_sine=False, inverse=True)
dst, dstn = _family(is_sine=True, inverse=False)
idst, idstn = _family(is_sine=True, inverse=True)
