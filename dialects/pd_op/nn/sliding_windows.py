"""The geometry of a window that slides over the spatial axes of `[batch, channel, *spatial]`."""

from __future__ import annotations

import inspect
import math
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from pir.core.building.value import Tensor
from pir.core.definition import Emitter, Namespace, NativeTensor, OpDef, Operand, Rule
from pir.core.definition.emitter import EmitterOf
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import DYNAMIC, Array, Shape, TensorType, as_ints, tensor_type
from pir.core.operation import Op
from pir.dialects.pd_op.reduction.reductions import numel
from pir.dialects.pd_op.shape.dynamic_shapes import reshape_to, sizes_of
from pir.dialects.pd_op.support.batching import Batched

# (before, after) for each axis, or "SAME" for a window at every stride-th element.
Paddings: TypeAlias = tuple[tuple[int, int], ...] | str

_MAX_TAPS = 2**24


def per_axis(numbers: Any, rank: int, what: str) -> Shape:
    """One number stands for all axes."""
    listed = as_ints(numbers, what)
    return listed * rank if len(listed) == 1 else listed


def as_paddings(paddings: Any, rank: int) -> Any:
    """One number, one for each axis, a pair for each axis, or "SAME"."""
    if isinstance(paddings, str):
        return paddings
    each = paddings if isinstance(paddings, list | tuple) else [paddings] * rank
    return tuple(per_axis(pair, 2, "paddings") for pair in each)


class Axis(NamedTuple):
    """Tap `t` of window `i` reads the element at `i * stride + t * dilation - before`."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    windows: int

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation

    @property
    def extent(self) -> int:
        """How much of the padded axis the windows cover."""
        return (self.windows - 1) * self.stride + self.reach + 1 if self.windows else 0

    def inside(self, extent: int) -> int:
        """How many of the elements fall within the first `extent` of the padded axis."""
        return max(min(self.size, extent - self.before), 0)


def same_padding(size: Any, reach: int, stride: int) -> tuple[Any, Any]:
    """The least padding that gives a window for every `stride` elements. `size` may be a value."""
    total = np.maximum(reach - (size - 1) % stride, 0)
    return total // 2, total - total // 2


def _axis(size: int, taps: int, stride: int, dilation: int, padding: Any, ceil_mode: bool) -> Axis:
    axis = Axis(size, taps, stride, dilation, 0, DYNAMIC)
    if DYNAMIC in (size, taps):
        return axis
    before, after = same_padding(size, axis.reach, stride) if padding is None else padding
    slack = before + size + after - axis.reach - 1
    slack += stride - 1 if ceil_mode else 0
    # Paddle rounds towards zero, so a first window may run past the end by less than a stride.
    windows = (slack // stride if slack >= 0 else -(-slack // stride)) + 1
    if windows < 0 or (slack < 0 and not size):
        raise Error(f"a window of {axis.reach + 1} does not fit an axis of size {size}")
    return axis._replace(before=int(before), windows=int(windows))


class Sliding:
    """Where the windows lie in a tensor of this shape."""

    def __init__(
        self,
        shape: Shape,
        kernel_size: Shape,
        strides: Shape,
        paddings: Paddings,
        dilations: Shape | None = None,
        ceil_mode: bool = False,
    ) -> None:
        rank = len(shape) - 2
        dilations = (1,) * rank if dilations is None else dilations
        pairs: Sequence[Any] = [None] * rank if paddings == "SAME" else paddings
        numbers = (*strides, *dilations, *(taps for taps in kernel_size if taps != DYNAMIC))
        if (
            rank < 1
            or any(len(each) != rank for each in (kernel_size, strides, dilations, pairs))
            or not all(type(number) is int and number > 0 for number in numbers)
            or not all(p is None or (list(map(type, p)) == [int, int] and p[0] >= 0) for p in pairs)
            or math.prod(kernel_size) > _MAX_TAPS
        ):
            raise Error(
                f"it needs a window for each axis of {list(shape)} after batch and channel",
                hint='give a positive size, stride and dilation, and two paddings or "SAME"',
            )
        self.lead, self.kernel_size = shape[:2], kernel_size
        each = zip(shape[2:], kernel_size, strides, dilations, pairs)
        self.axes = [_axis(*numbers, ceil_mode) for numbers in each]
        self.windows = tuple(axis.windows for axis in self.axes)
        self.patches_shape = (*self.lead, *kernel_size, *self.windows)
        self.padded_shape = (*self.lead, *(axis.extent for axis in self.axes))

    # On arrays.

    def interior(self) -> tuple[Any, Any]:
        """The subscripts of what the padded tensor and the tensor have in common."""
        spans = [(axis.before, axis.inside(axis.extent)) for axis in self.axes]
        return (..., *(slice(k, k + n) for k, n in spans)), (..., *(slice(n) for _, n in spans))

    def padded_array(self, xp: Namespace, x: Array, fill: float) -> Array:
        if x.shape == self.padded_shape and not any(axis.before for axis in self.axes):
            return x
        padded: Array = xp.full(self.padded_shape, fill, x.dtype)
        there, here = self.interior()
        padded[there] = x[here]
        return padded

    def patches_of(self, xp: Namespace, padded: Array) -> Array:
        """A view of `padded`, in which the windows overlap."""
        steps = list(zip(self.axes, padded.strides[2:]))
        strides = [axis.dilation * n for axis, n in steps] + [axis.stride * n for axis, n in steps]
        view: Array = xp.lib.stride_tricks.as_strided(
            padded, self.patches_shape, (*padded.strides[:2], *strides)
        )
        return view

    def taps_of(self, xp: Namespace, padded: Array) -> list[Array]:
        """For each place in the window, a view of what every window has there."""
        patches = self.patches_of(xp, padded)
        return [patches[:, :, *tap] for tap in np.ndindex(*self.kernel_size)]

    # In generated code.

    def source(self, index: Sequence[Operand]) -> list[Operand]:
        """Where an element of the patches lies in the padded tensor."""
        places = zip(self.axes, index[2:], index[2 + len(self.axes) :])
        return [*index[:2], *(tap * axis.dilation + i * axis.stride for axis, tap, i in places)]

    def overlap(self, padded: Operand, x: Operand) -> tuple[Operand, Operand]:
        """Views of what `padded` and `x` have in common."""
        for k, axis in enumerate(self.axes, 2):
            count = axis.inside(padded.shape[k])
            padded, x = padded.window(k, axis.before, axis.before + count), x.window(k, 0, count)
        return padded, x

    def padded(self, g: EmitterOf[Any, Any], x: NativeTensor, fill: float) -> Any:
        """A padded copy of `x`, or its own memory if no padding is needed."""
        if all(not axis.before and axis.extent <= axis.size for axis in self.axes):
            return g.contiguous(x)
        padded = g.scratch(self.padded_shape, x.dtype)
        g.copy(padded, g.splat(TensorType(padded.shape, x.dtype), fill))
        g.copy(*self.overlap(padded, x))
        return padded


class SlidingOp(OpDef):
    """In its signature, `**window` stands for the parameters of `Sliding` that follow the shape."""

    #: Those parameters that are not attributes of this op.
    omitted: ClassVar[tuple[str, ...]] = ()

    def declared_parameters(self) -> Iterable[inspect.Parameter]:
        *own, _window = super().declared_parameters()
        _shape, *shared = inspect.signature(Sliding).parameters.values()
        window = [p.replace(kind=p.KEYWORD_ONLY) for p in shared if p.name not in self.omitted]
        return sorted([*window, *own], key=lambda parameter: parameter.kind)


class ByExample(OpDef):
    """Declare `generate(g, output, x, *others, **attrs)`, which returns the result in native code.

    It may fill `output()` for that. It needs static sizes, so a batch of run-time size becomes a
    loop over its examples.
    """

    generate: Rule

    def is_native(self, op: Op) -> bool:
        x, *others = (tensor_type(x).shape for x in op.operands)
        return not any(DYNAMIC in shape for shape in (x[1:], *others))

    def native_shape(
        self, g: Emitter, x: NativeTensor, *others: NativeTensor, **attrs: Any
    ) -> Shape:
        types = (TensorType(y.shape, y.dtype) for y in others)
        return x.shape[0], *self.infer(
            TensorType((1, *x.shape[1:]), x.dtype), *types, **attrs
        ).shape[1:]

    def native(
        self, g: Emitter, result: TensorType, x: NativeTensor, *others: NativeTensor, **attrs: Any
    ) -> Any:
        if result.is_static:
            return self.generate(g, g.output, x, *others, **attrs)
        out = g.output()

        def example(k: Operand) -> None:
            target = out.window(0, k, k + 1)
            g.copy(
                target, self.generate(g, lambda: target, x.window(0, k, k + 1), *others, **attrs)
            )

        g.loop(0, result.shape[0], example)
        return out


class SlidingPrimitive(SlidingOp):
    """Its first `image_count` operands have a batch axis, into which `vmap` merges its own."""

    image_count: ClassVar[int] = 1

    def vmap(self, *operands: Batched, **attrs: Any) -> Tensor:
        shared = operands[self.image_count :]
        if any(x.varies for x in shared):
            return None
        images = [x.stacked() for x in operands[: self.image_count]]
        merged = (reshape_to(x, [numel(x, (0, 1)), *sizes_of(x)[2:]]) for x in images)
        result = self.build(*merged, *(x.value for x in shared), **attrs)
        return reshape_to(result, [*sizes_of(images[0])[:2], *sizes_of(result)[1:]])


class SlidingLayer(SlidingOp):
    """An op that is declared once for each `rank`, its number of spatial axes."""

    def __init__(self, name: str, rank: int) -> None:
        self.rank = rank
        super().__init__(name)
