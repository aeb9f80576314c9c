"""Destination passing: the `out` arrays through which array kernels reuse memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from pir.core.definition import Attrs, OpDef
from pir.core.ir.types import Array, DType, TensorType

#: The temporaries of a formula over this many elements stay in the processor's cache.
BLOCK_ELEMENTS = 1 << 14
#: Up to this many elements, a formula is quicker on whole arrays.
WHOLE_ELEMENTS = 4 * BLOCK_ELEMENTS


def in_blocks(kernel: Callable[..., Any], dtype: DType) -> Callable[..., Any]:
    """An elementwise kernel that takes `out`, and whose temporaries are small."""

    def run(*arrays: Array, out: Array | None = None) -> Any:
        if out is None and np.broadcast(*arrays).size <= WHOLE_ELEMENTS:
            return kernel(*arrays)
        walked = [position for position, x in enumerate(arrays) if x.ndim]
        iterate: Any = np.nditer
        blocks = iterate(
            [*(arrays[position] for position in walked), out],
            flags=["external_loop", "buffered", "zerosize_ok"],
            op_flags=[*[["readonly"]] * len(walked), ["writeonly", "allocate"]],
            op_dtypes=[*[None] * len(walked), dtype],
            buffersize=BLOCK_ELEMENTS,
        )
        operands = list(arrays)
        with blocks:
            for *parts, target in blocks:
                for position, part in zip(walked, parts):
                    operands[position] = part
                target[...] = kernel(*operands)
            return blocks.operands[-1]

    return run


def writable(view: Array) -> Array | None:
    """A broadcast is read-only even where it repeats nothing; the kernel then allocates."""
    return view if getattr(view.flags, "writeable", True) else None  # CuPy has no such flag


def as_result(view: Array) -> Array:
    """A view of a whole array, as a result. It is copied if it is read-only or reversed.

    Other libraries refuse negative strides.
    """
    view = np.asarray(view)
    is_ordinary = view.flags.writeable and all(stride >= 0 for stride in view.strides)
    return view if is_ordinary else np.array(view)


def reinterpreted(kind: TensorType, operand: Array) -> Array | None:
    """The bytes of `operand` as another type, unless they are not in row-major order."""
    is_usable = operand.flags.c_contiguous and writable(operand) is not None
    return within(kind, operand) if is_usable else None


def within(kind: TensorType, buffer: Array) -> Array | None:
    """An array of type `kind` at the start of `buffer`, if that is large enough."""
    if not 0 < kind.nbytes <= buffer.nbytes:
        return None
    memory = buffer.ravel("K").view(np.uint8)[: kind.nbytes]
    return memory.view(kind.dtype).reshape(kind.shape)


def within_for(
    definition: OpDef, attrs: Attrs, position: int, buffer: Array, *operands: Array
) -> Array | None:
    """`within`, for a result whose size follows from those of the operands at run time."""
    types = [TensorType(x.shape, x.dtype) for x in operands]
    return within(cast(TensorType, definition.result_types(types, attrs)[position]), buffer)
