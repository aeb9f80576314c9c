"""A polyphase layout of `[batch, channel, *spatial]`, so that vectors can run along windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from pir.core.ir.types import TensorType
from pir.dialects.pd_op.nn.sliding_windows import Axis, Sliding
from pir.lowering.codegen.tensors.accesses import Index, dot
from pir.lowering.codegen.tensors.tensor import Memory, Tensor

if TYPE_CHECKING:
    from pir.lowering.codegen.emitter import Emitter


def _offset(index: Sequence[int], pitches: Sequence[int]) -> int:
    return cast(int, dot(index, pitches))


class _Phase(NamedTuple):
    """The elements of an axis that lie `remainder` past a multiple of the stride, once padded."""

    remainder: int
    cells: range  # their padded positions, over the stride
    first: int  # the position of the first one, without padding

    @classmethod
    def all_of(cls, axis: Axis) -> list[_Phase]:
        """Those that some tap reads."""
        phases = []
        for remainder in sorted({tap * axis.dilation % axis.stride for tap in range(axis.taps)}):
            ends = (axis.before, axis.before + axis.inside(axis.extent))
            low, high = (-((remainder - end) // axis.stride) for end in ends)
            first = low * axis.stride + remainder - axis.before
            phases.append(cls(remainder, range(low, high), first))
        return phases


class Planes:
    """Each channel laid out so that one tap of all the windows is one run of adjacent elements.

    The padded channel is split up by the remainders of its positions over the strides, which
    turns every stride into 1. Its rows then follow each other, with the padding after one serving
    as that before the next. The few windows that straddle two rows are computed like the others,
    and dropped by `cropped`.
    """

    def __init__(self, g: Emitter, x: Tensor, sliding: Sliding, fill: float) -> None:
        axes, lead, self.windows = sliding.axes, sliding.lead, sliding.windows
        phases = list(map(_Phase.all_of, axes))
        cells = [axis.windows + axis.reach // axis.stride for axis in axes]
        rows = [
            max(axis.windows, *(max(p.cells.stop, n - p.cells.start) for p in each))
            for axis, each, n in zip(axes, phases, cells)
        ]
        self.pitches = [math.prod(rows[k + 1 :]) for k in range(len(axes))]
        size = _offset([n - 1 for n in cells], self.pitches) + 1
        planes = list(product(*phases))
        origins = {tuple(p.remainder for p in plane): k * size for k, plane in enumerate(planes)}
        #: How long each run is, and where that of each tap starts.
        self.length: int = _offset([n - 1 for n in sliding.windows], self.pitches) + 1
        self.starts: list[int] = []
        for tap in np.ndindex(*sliding.kernel_size):
            moves, remainders = zip(*(divmod(t * a.dilation, a.stride) for t, a in zip(tap, axes)))
            self.starts.append(origins[remainders] + _offset(moves, self.pitches))

        #: `[batch, channel, position]`
        self.memory: Memory
        if all(a.stride == 1 and not a.before and a.extent == a.size for a in axes):
            self.memory = g.contiguous(x).reshaped((*lead, size))
            return
        self.memory = g.scratch((*lead, len(planes) * size), x.dtype)
        if sum(math.prod(len(p.cells) for p in plane) for plane in planes) < len(planes) * size:
            g.copy(self.memory, g.splat(TensorType(self.memory.shape, x.dtype), fill))
        for plane, origin in zip(planes, origins.values()):
            self._copy_phase(g, x, axes, plane, origin)

    def _copy_phase(
        self, g: Emitter, x: Tensor, axes: Sequence[Axis], plane: Sequence[_Phase], origin: int
    ) -> None:
        shape = (*x.shape[:2], *(len(phase.cells) for phase in plane))
        origin += _offset([phase.cells.start for phase in plane], self.pitches)

        def source(index: Index) -> Index:
            return [
                *index[:2],
                *(p.first + k * a.stride for p, k, a in zip(plane, index[2:], axes)),
            ]

        target = self.memory.view(shape, lambda i: [*i[:2], origin + dot(i[2:], self.pitches)])
        g.copy(target, x.view(shape, source))

    def cropped(self, runs: Tensor) -> Tensor:
        """`[batch, channel, length]` as `[batch, channel, *windows]`."""
        shape = (*runs.shape[:2], *self.windows)
        return runs.view(shape, lambda index: [*index[:2], dot(index[2:], self.pitches)])
