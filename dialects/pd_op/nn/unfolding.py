"""Sliding windows as a tensor, and its transpose. Convolution and pooling derive from them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pir.core.building.value import Tensor, Value
from pir.core.definition import Emitter, Namespace, NativeTensor, Operand
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import Array, TensorType
from pir.dialects.pd_op.nn.sliding_windows import Sliding, SlidingPrimitive
from pir.dialects.pd_op.shape.creation import full
from pir.dialects.pd_op.support.shape_rules import shapes_agree


class Patches(SlidingPrimitive):
    """`[batch, channel, *kernel, *windows]`: what each window covers, with `fill` as padding."""

    def infer(self, x: TensorType, *, fill: float = 0, **window: Any) -> TensorType:
        full.infer(shape=window["kernel_size"], value=fill, dtype=x.dtype)
        return x.with_shape(Sliding(x.shape, **window).patches_shape)

    def kernel(self, xp: Namespace, x: Array, *, fill: float, **window: Any) -> Tensor:
        sliding = Sliding(x.shape, **window)
        return sliding.patches_of(xp, sliding.padded_array(xp, x, fill)).copy()

    def native(
        self, g: Emitter, result: TensorType, x: NativeTensor, *, fill: float, **window: Any
    ) -> NativeTensor:
        sliding = Sliding(x.shape, **window)
        patches = sliding.padded(g, x, fill).view(result.shape, sliding.source)
        g.copy(out := g.output(), patches)
        return out

    def vjp(self, grad: Value, x: Value, *, fill: float, **window: Any) -> Tensor:
        return add_patches(grad, x, **window)


class AddPatches(SlidingPrimitive):
    """The transpose of `patches`: each added where it lies in zeros of the shape of `like`."""

    image_count = 2
    shape_operands = (1,)

    def infer(self, patches: TensorType, like: TensorType, **window: Any) -> TensorType:
        shape = Sliding(like.shape, **window).patches_shape
        if not shapes_agree(patches.shape, shape):
            raise Error(f"the patches must have shape {list(shape)}")
        return patches.with_shape(like.shape)

    def kernel(self, xp: Namespace, patches: Array, like: Array, **window: Any) -> Tensor:
        sliding = Sliding(like.shape, **window)
        padded = xp.zeros(sliding.padded_shape, patches.dtype)
        for tap, target in zip(np.ndindex(*sliding.kernel_size), sliding.taps_of(xp, padded)):
            target += patches[:, :, *tap]
        out, (there, here) = xp.zeros(like.shape, patches.dtype), sliding.interior()
        out[here] = padded[there]
        return out

    def native(
        self,
        g: Emitter,
        result: TensorType,
        patches: NativeTensor,
        like: NativeTensor,
        **window: Any,
    ) -> NativeTensor:
        sliding = Sliding(result.shape, **window)
        padded, out = g.scratch(sliding.padded_shape, result.dtype), g.output()
        g.copy(padded, g.splat(result.with_shape(padded.shape), 0))

        def add(index: Sequence[Operand]) -> None:
            target = sliding.source(index)
            padded.store(target, padded.load(target) + patches.load(index))

        g.each(patches.shape, add, result.dtype)
        g.copy(out, g.splat(result, 0))
        there, here = sliding.overlap(padded, out)
        g.copy(here, there)
        return out

    def vjp(self, grad: Value, **window: Any) -> Tensor:
        return patches(grad, **window)


patches = Patches("pd_op.patches")
add_patches = AddPatches("pd_op.add_patches")
