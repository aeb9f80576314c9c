"""Counts and histograms."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from pir.core.building.operands import as_tensor, holds_values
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
    size_of,
)
from pir.dialects.pd_op.support.promotion import (
    convert,
    floating,
    promote,
)

__all__ = [
    "bincount", "histogram", "histogram2d", "histogram_bin_edges", "histogramdd",
]  # fmt: skip


def _totals(bins: Tensor, count: Any, weights: Tensor) -> Tensor:
    weights = as_tensor(1 if weights is None else weights)
    if weights.ndim:
        weights = pd_op.check_sizes(weights, bins, 0, "there must be a weight for each element")
    # One bin may get millions of terms, too many for a running sum in float32.
    wide = promote(weights, np.float64(0))[0] if weights.dtype.kind in "fc" else weights
    totals = pd_op.index_add(pd_op.full_with_tensor([count], 0, wide.dtype), bins, wide)
    return convert(totals, weights.dtype)


def bincount(x: Tensor, /, weights: Tensor = None, minlength: Any = 0) -> Tensor:
    """Its size is dynamic if `x` is traced."""
    known, x = None if holds_values(x) else np.max(x, initial=-1), as_tensor(x)
    if x.ndim != 1 or x.dtype.kind not in "biu":
        raise Error(f"it takes a vector of integers, not {x.dtype}{list(x.shape)}")
    require((x := convert(x, INT64)) >= 0, "there is no bin for a negative number")
    count = pd_op.maximum(1 + (pd_op.peak(x) if known is None else int(known)), minlength)
    return _totals(x, count, None if weights is None else pd_op.cast(weights, FLOAT64))


def _is_count(bins: Any) -> bool:
    if isinstance(bins, str):
        raise Error(f"the rule {bins!r} for bins is not supported", hint="give a count, or edges")
    return not (isinstance(bins, list | tuple) or np.ndim(bins))


def histogram_bin_edges(
    a: Tensor, bins: Any = 10, range: Any = None, weights: Any = None
) -> Tensor:
    if not _is_count(bins):
        require((bins := as_tensor(bins))[:-1] <= bins[1:], "the edges of the bins must rise")
        return bins
    if (count := operator.index(bins)) < 1:
        raise Error(f"there cannot be {count} bins")
    a = floating(as_tensor(a))
    if range is None:
        is_empty, ends = (
            pd_op.numel(a) == 0,
            (np.min(a, initial=np.inf), np.max(a, initial=-np.inf)),
        )
        range = [pd_op.where(is_empty, default, end) for default, end in enumerate(ends)]
    low, high, _ = promote(*range, a)
    require(np.isfinite(high - low) & (low <= high), "the range must be finite, and rise")
    margin = convert(low == high, low.dtype) / 2
    return np.linspace(low - margin, high + margin, count + 1)


def _bins_of(x: Tensor, edges: Tensor, is_even: bool) -> tuple[Tensor, Tensor]:
    """For each element its bin, and whether it has one. The last bin includes its upper edge."""
    last, is_inside = size_of(edges, 0) - 2, (x >= edges[0]) & (x <= edges[-1])
    if not is_even:
        return np.clip(pd_op.searchsorted(edges, x, "right") - 1, 0, last), is_inside
    near = (x - edges[0]) * ((last + 1) / (edges[-1] - edges[0]))
    near = np.clip(convert(pd_op.where(is_inside, near, 0), INT64), 0, last)
    return np.clip(near - (x < edges[near]) + (x >= edges[near + 1]), 0, last), is_inside


def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Tensor = None
) -> tuple[Tensor, list[Tensor]]:
    if not isinstance(sample, list | tuple):
        sample = list(as_tensor(sample).T) if np.ndim(sample) == 2 else [sample]
    bins = [bins] * len(sample) if _is_count(bins) else bins
    weights = 1.0 if weights is None else pd_op.cast(weights, FLOAT64)
    ranges = [None] * len(sample) if range is None else range
    return _histogram(sample, bins, ranges, density, weights)


def _histogram(
    columns: Sequence[Tensor], bins: Any, ranges: Any, density: Any, weights: Tensor
) -> tuple[Tensor, list[Tensor]]:
    edges = [histogram_bin_edges(*each) for each in zip(columns, bins, ranges, strict=True)]
    sizes = [size_of(x, 0) - 1 for x in edges]
    position, is_counted = as_tensor(0), as_tensor(True)
    for x, own, size, given in zip(columns, edges, sizes, bins):
        found, is_inside = _bins_of(as_tensor(x), own, _is_count(given))
        position, is_counted = position * size + found, is_counted & is_inside
    shares = pd_op.where(is_counted, weights, False)
    counts = reshape_to(_totals(position, product(sizes), shares), sizes)
    if density:
        volumes = reduce(np.multiply.outer, (convert(np.diff(x), FLOAT64) for x in edges))
        counts = counts / volumes / pd_op.sum(counts)
    return counts, edges


def histogram(
    a: Tensor, bins: Any = 10, range: Any = None, density: Any = None, weights: Tensor = None
) -> tuple[Tensor, Tensor]:
    a = as_tensor(a)
    weights = np.int64(1) if weights is None else pd_op.reshape_as(weights, a).reshape(-1)
    counts, (edges,) = _histogram([a.reshape(-1)], [bins], [range], density, weights)
    return counts, edges


def histogram2d(
    x: Tensor,
    y: Tensor,
    bins: Any = 10,
    range: Any = None,
    density: Any = None,
    weights: Tensor = None,
) -> tuple[Tensor, ...]:
    bins = bins if _is_count(bins) or len(bins) == 2 else [bins, bins]
    counts, edges = histogramdd([x, y], bins, range, density, weights)
    return counts, *edges
