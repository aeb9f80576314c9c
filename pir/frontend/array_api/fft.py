"""`pir.fft`: the functions of `numpy.fft`.

An axis is first cut, or padded with zeros, to the size that `n` or `s` gives. `norm` says which
direction is divided by the size: "backward", the default, "forward", or "ortho" for both alike.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

from pir.core.building.operands import as_tensor
from pir.core.building.transactions import array_function
from pir.core.building.value import Tensor
from pir.core.diagnostics.errors import Error
from pir.core.diagnostics.tracebacks import publish
from pir.core.ir.types import (
    as_ints,
    complex_dtype,
)
from pir.dialects import pd_op
from pir.dialects.pd_op.elementwise.complex_numbers import conjugate
from pir.dialects.pd_op.fft import OPPOSITE
from pir.dialects.pd_op.shape.dynamic_shapes import (
    size_of,
)
from pir.dialects.pd_op.shape.joining import along
from pir.dialects.pd_op.support.promotion import (
    convert,
    floating,
    widened,
)
from pir.dialects.pd_op.support.shape_rules import (
    normalise_axes,
    static_size,
)
from pir.frontend.array_api.creation import asarray
from pir.frontend.array_api.manipulation import roll

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip


def sizes_by_axis(x: Tensor, s: Any, axes: Any) -> list[tuple[int, int | None]]:
    """Each axis, with its size or None."""
    sizes = None if s is None else as_ints(s, "sizes")
    axes = range(-len(sizes), 0) if axes is None and sizes is not None else axes
    axes = range(x.ndim) if axes is None else as_ints(axes, "axes")
    if sizes is not None and (len(sizes) != len(axes) or any(n < 1 and n != -1 for n in sizes)):
        raise Error(f"it needs a size from 1 up for each of {len(axes)} axes, not {list(sizes)}")
    wanted = [None if size == -1 else size for size in sizes or [-1] * len(axes)]
    return list(zip(normalise_axes(axes, x.ndim), wanted))


def fitted(x: Tensor, sizes: Iterable[tuple[int, int | None]]) -> Tensor:
    for axis, size in sizes:
        if size is not None and (missing := size - static_size(x, axis)):
            widths = [(0, missing * (k == axis)) for k in range(x.ndim)]
            x = pd_op.pad(x, widths) if missing > 0 else x[along(axis, slice(size))]
    return x


def _inexact(x: Tensor) -> Tensor:
    return widened(floating(as_tensor(x)))


def _opposite(norm: str | None) -> str | None:
    return OPPOSITE.get(norm or "backward", norm)


def _complex_transform(x: Tensor, s: Any, axes: Any, norm: str | None, inverse: bool) -> Tensor:
    sizes = sizes_by_axis(x := _inexact(x), s, axes)
    x, axis = fitted(convert(x, complex_dtype(x.dtype)), sizes), [k for k, _ in sizes]
    return pd_op.fft_c2c(x, axis=axis, norm=norm or "backward", inverse=inverse) if axis else x


@array_function
def fftn(x: Tensor, /, s: Any = None, axes: Any = None, norm: str | None = None) -> Tensor:
    """The discrete Fourier transform over `axes`; by default over all."""
    return _complex_transform(x, s, axes, norm, inverse=False)


@array_function
def ifftn(x: Tensor, /, s: Any = None, axes: Any = None, norm: str | None = None) -> Tensor:
    """The inverse of `fftn`."""
    return _complex_transform(x, s, axes, norm, inverse=True)


@array_function
def rfftn(x: Tensor, /, s: Any = None, axes: Any = None, norm: str | None = None) -> Tensor:
    """`fftn` of real numbers, without the negative frequencies of the last of the `axes`."""
    sizes = sizes_by_axis(x := _inexact(x), s, axes)
    return pd_op.fft_r2c(fitted(x, sizes), axis=[k for k, _ in sizes], norm=norm or "backward")


@array_function
def irfftn(x: Tensor, /, s: Any = None, axes: Any = None, norm: str | None = None) -> Tensor:
    """The inverse of `rfftn`. Unless `s` says otherwise, the last axis gets an even size."""
    *others, (last, size) = sizes = sizes_by_axis(x := _inexact(x), s, axes)
    size = size or (2 * static_size(x, last) - 2 if s is None else static_size(x, last))
    x = fitted(convert(x, complex_dtype(x.dtype)), [*others, (last, size // 2 + 1)])
    return pd_op.fft_c2r(x, axis=[k for k, _ in sizes], norm=norm or "backward", size=size)


@array_function
def fft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The discrete Fourier transform."""
    return fftn(x, None if n is None else [n], [axis], norm)


@array_function
def ifft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `fft`."""
    return ifftn(x, None if n is None else [n], [axis], norm)


@array_function
def rfft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The transform of real numbers, without its negative frequencies."""
    return rfftn(x, None if n is None else [n], [axis], norm)


@array_function
def irfft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `rfft`."""
    return irfftn(x, None if n is None else [n], [axis], norm)


@array_function
def hfft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The real transform of a Hermitian signal, from its first half."""
    return irfft(conjugate(as_tensor(x)), n, axis, _opposite(norm))


@array_function
def ihfft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `hfft`."""
    return conjugate(rfft(x, n, axis, _opposite(norm)))


@array_function
def fft2(x: Tensor, /, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Tensor:
    """`fftn`, by default over the last two axes."""
    return fftn(x, s, axes, norm)


@array_function
def ifft2(x: Tensor, /, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Tensor:
    """`ifftn`, by default over the last two axes."""
    return ifftn(x, s, axes, norm)


@array_function
def rfft2(x: Tensor, /, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Tensor:
    """`rfftn`, by default over the last two axes."""
    return rfftn(x, s, axes, norm)


@array_function
def irfft2(x: Tensor, /, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Tensor:
    """`irfftn`, by default over the last two axes."""
    return irfftn(x, s, axes, norm)


def _shifted(x: Tensor, axes: Any, direction: int) -> Tensor:
    lines = normalise_axes(axes, (x := as_tensor(x)).ndim)
    return roll(x, [direction * (size_of(x, axis) // 2) for axis in lines], lines)


@array_function
def fftshift(x: Tensor, /, axes: Any = None) -> Tensor:
    """`x` with the frequency zero moved to the middle of `axes`."""
    return _shifted(x, axes, 1)


@array_function
def ifftshift(x: Tensor, /, axes: Any = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted(x, axes, -1)


@array_function
def fftfreq(n: int, /, d: Tensor = 1.0, *, dtype: Any = None, device: Any = None) -> Tensor:
    """The frequencies of `fft`, for `n` samples that are `d` apart."""
    n = operator.index(n)
    cycles = (pd_op.arange(n) + n // 2) % n - n // 2
    return asarray(cycles * (1 / (n * d)), dtype, device=device)


@array_function
def rfftfreq(n: int, /, d: Tensor = 1.0, *, dtype: Any = None, device: Any = None) -> Tensor:
    """The frequencies of `rfft`, for `n` samples that are `d` apart."""
    return asarray(pd_op.arange(operator.index(n) // 2 + 1) * (1 / (n * d)), dtype, device=device)


publish(globals())
