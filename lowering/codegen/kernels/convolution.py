"""Convolution: a cost model picks a stencil, direct convolution or an implicit matrix product."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from pir.core.ir.types import FLOAT16, TensorType
from pir.core.support.integer_math import blocks_in
from pir.dialects.pd_op.nn.sliding_windows import Sliding
from pir.lowering.codegen.kernels import direct_convolution, stencils
from pir.lowering.codegen.kernels.window_layout import Planes
from pir.lowering.codegen.llvm.vector import Vector
from pir.lowering.codegen.tensors.accesses import Index
from pir.lowering.codegen.tensors.loops import lanes_for
from pir.lowering.codegen.tensors.tensor import Memory, Tensor

if TYPE_CHECKING:
    from pir.lowering.codegen.emitter import Emitter

# What it costs to move a vector, in multiply-adds.
_TRANSPOSING, _PACKING = 10, 8
_IN_FLIGHT = 8  # independent sums that hide the latency of a multiply-add
_MIN_PARTS = 4  # for the threads to divide


def convolve(g: Emitter, x: Tensor, w: Tensor, sliding: Sliding, groups: int) -> Tensor:
    """`x` correlated with the filters `w`, in whatever layout that leaves the result."""
    result = TensorType((x.shape[0], w.shape[0], *sliding.windows), x.dtype)
    if not result.size:
        return g.splat(result, 0)
    filters = g.contiguous(w).reshaped((groups, w.shape[0] // groups, w.size // w.shape[0]))
    is_depthwise = w.shape[1] == 1 and filters.shape[1] < lanes_for(g.fn, filters.dtype)
    if is_depthwise and filters.shape[2] <= stencils.MAX_TAPS:
        out, planes = g.scratch(result.shape, x.dtype), Planes(g, x, sliding, 0)
        g.schedule.add_task(stencils.Stencil(out, planes, lambda m, a, b: a + b, filters))
        return out
    if _prefers_direct(sliding, filters):
        return g.reshape(direct_convolution.convolve(g, x, filters, sliding), result.shape)
    planes = Planes(g, x, sliding, 0)
    runs = g.scratch((x.shape[0], *filters.shape[:2], planes.length), x.dtype)
    g.matmul(runs, filters, _columns(g, planes, groups))
    return planes.cropped(runs.reshaped((*result.shape[:2], planes.length)))


def _prefers_direct(sliding: Sliding, filters: Memory) -> bool:
    """Whether vectors along the filters take fewer cycles than vectors along the windows."""
    (groups, count, depth), lanes = filters.shape, lanes_for(filters.fn, filters.dtype)
    taps, batch = math.prod(sliding.kernel_size), sliding.lead[0]
    windows = batch * math.prod(sliding.windows)
    if filters.dtype == FLOAT16 or taps > direct_convolution.MAX_DEPTH or windows <= lanes:
        return False
    *lines, length = direct_convolution.windows_of(sliding)
    _, bands, panels = direct_convolution.grid_of(filters, batch * math.prod(lines), length)
    stalls = max(
        _IN_FLIGHT / (length * min(blocks_in(count, lanes), direct_convolution.VECTORS)), 1
    )
    along_filters = blocks_in(count, lanes) * (
        windows * (depth * stalls + _TRANSPOSING) + bands * depth * _TRANSPOSING
    )
    last = sliding.axes[-1]
    run = math.prod(sliding.windows) + math.prod(lines) * (last.reach // 2 // last.stride)
    along_windows = batch * blocks_in(run, lanes) * depth * (count + _PACKING * (taps > 1))
    return bool(along_filters < along_windows and groups * bands * panels >= _MIN_PARTS)


def _columns(g: Emitter, planes: Planes, groups: int) -> Tensor:
    """The im2col matrix `[batch, group, channel and tap, window]`, as a formula with no copy."""
    batch, channels, size = planes.memory.shape
    channels //= groups
    if size == planes.length:
        return g.reshape(planes.memory, (batch, groups, channels, size))
    starts = np.add.outer(np.arange(channels) * size, planes.starts).ravel()
    table = direct_convolution.table_of(g, starts)
    memory: Memory = planes.memory.reshaped((batch, groups, channels * size))

    def element(index: Index) -> Vector:
        image, group, row, position = index
        return memory.load([image, group, g.as_index(table.load([row])) + position])

    kind = TensorType((batch, groups, len(starts), planes.length), memory.dtype)
    return g.formula(kind, element, memory)
