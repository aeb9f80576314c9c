"""Medians and quantiles, by sorting."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pir.core.building.operands import as_tensor
from pir.core.building.value import Tensor
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import (
    FLOAT64,
    INT64,
)
from pir.dialects import pd_op
from pir.dialects.pd_op.elementwise.logic import require
from pir.dialects.pd_op.shape.dynamic_shapes import (
    product,
    reshape_to,
    sizes_of,
)
from pir.dialects.pd_op.shape.ranges import coordinates
from pir.dialects.pd_op.support.promotion import (
    as_operand,
    common_dtype,
    convert,
    floating,
    widened,
)
from pir.dialects.pd_op.support.shape_rules import (
    normalise_axes,
)

__all__ = [
    "median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile",
]  # fmt: skip

# For the methods that interpolate, the plotting positions of Hyndman and Fan.
_ALPHA_AND_BETA = {
    "linear": (1, 1),
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
# For the others, the position among `n` sorted elements.
_POSITIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q) - 1,
    "averaged_inverted_cdf": lambda n, q: (np.ceil(n * q) + np.floor(n * q) - 1) / 2,
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
    "midpoint": lambda n, q: (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) / 2,
}


class _Sorted:
    """The elements over `axis`, in order along a last axis."""

    def __init__(self, a: Tensor, axis: Any, keepdims: bool, skips_nan: bool) -> None:
        axes = normalise_axes(axis, (a := as_tensor(a)).ndim)
        moved = np.moveaxis(a, axes, range(-len(axes), 0))
        sizes, kept = sizes_of(moved), a.ndim - len(axes)
        self._lines = pd_op.sort(reshape_to(moved, [*sizes[:kept], product(sizes[kept:])]))
        self._new_axes = [k - a.ndim for k in axes] if keepdims else []
        numbers = pd_op.sum(self._lines == self._lines, -1)
        self.count = numbers if skips_nan else pd_op.numel(self._lines, -1)
        self._is_valid = (numbers == self.count) & (numbers > 0)
        if self._lines.shape[-1] <= 0:  # so that there is an element to read
            self._lines = pd_op.pad(self._lines, [(0, 0)] * kept + [(0, 1)])

    def __getitem__(self, positions: Tensor) -> Tensor:
        within = np.maximum(np.minimum(convert(positions, INT64), self.count - 1), 0)
        lines = [coordinates(self._is_valid, k) for k in range(self._is_valid.ndim)]
        return self._lines[(*lines, within)]

    def finish(self, found: Tensor) -> Tensor:
        if found.dtype.kind in "fc":
            found = pd_op.where(self._is_valid, found, np.nan)
        return pd_op.unsqueeze(found, self._new_axes)


def _median(lines: _Sorted) -> Tensor:
    low, high = (widened(floating(lines[k // 2])) for k in (lines.count - 1, lines.count))
    middle = pd_op.where(lines.count % 2 == 1, low, (low + high) / 2)
    return lines.finish(convert(middle, floating(lines[lines.count]).dtype))


def median(a: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    return _median(_Sorted(a, axis, keepdims, skips_nan=False))


def nanmedian(a: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
    return _median(_Sorted(a, axis, keepdims, skips_nan=True))


def _quantile(whole: int, skips_nan: bool) -> Callable[..., Tensor]:
    def quantile(
        a: Tensor, q: Tensor, axis: Any = None, method: str = "linear", keepdims: bool = False
    ) -> Tensor:
        if method not in (known := [*_ALPHA_AND_BETA, *_POSITIONS]):
            raise Error(f"there is no method {method!r}", hint=f"use {', '.join(known)}")
        a, lines = as_tensor(a), _Sorted(a, axis, keepdims, skips_nan)
        dtype, n = common_dtype(floating(a), as_operand(q)), lines.count
        if method == "linear" and whole == 1 and as_tensor(q).dtype.kind in "iu":
            method = "lower"  # the least or the greatest, which keeps its dtype and may be infinite
        q = convert(as_tensor(q), FLOAT64) / whole
        require((q >= 0) & (q <= 1), f"a quantile must be from 0 to {whole}")
        if not skips_nan:
            require(n > 0, "there is no quantile of no elements")
        q = q[(..., *[None] * (a.ndim - len(normalise_axes(axis, a.ndim))))]
        if method in _POSITIONS:
            position = _POSITIONS[method](n, q)
            if method not in ("midpoint", "averaged_inverted_cdf"):
                return lines.finish(lines[position])
        else:
            alpha, beta = _ALPHA_AND_BETA[method]
            position = (n + 1 - alpha - beta) * q + (alpha - 1)
        below = np.floor(position)
        low, high = (convert(lines[k], dtype) for k in (below, below + 1))
        share, gap = convert(position - below, dtype), high - low
        return lines.finish(pd_op.where(share < 0.5, low + gap * share, high - gap * (1 - share)))

    return quantile


quantile = _quantile(1, skips_nan=False)
percentile = _quantile(100, skips_nan=False)
nanquantile = _quantile(1, skips_nan=True)
nanpercentile = _quantile(100, skips_nan=True)
