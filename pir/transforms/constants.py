"""Recognising constants, and computing ops on them ahead of time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from pir.core.attributes import exact_key
from pir.core.definition import unpack
from pir.core.errors import Error
from pir.core.operation import Op, producer
from pir.core.types import Array, TensorType
from pir.core.value import Value, handles
from pir.dialects import pd_op

_MOST_FOLDED_ELEMENTS = 256  # larger constants would bloat the program


def splat_of(value: SSAValue) -> Any:
    """The NumPy scalar in every element of `value`, or None."""
    op = producer(value)
    if op is None or op.definition is not pd_op.full:
        return None
    with np.errstate(all="ignore"):
        return op.attrs["dtype"].type(op.attrs["value"])


def array_of(value: SSAValue) -> Array | None:
    op = producer(value)
    if op is not None and op.definition is pd_op.assign_value:
        values: Array = op.attrs["values"]
        return values
    splat = splat_of(value)
    return None if splat is None else np.broadcast_to(splat, Value.of(value).shape)


def fold(op: Op) -> Sequence[Value] | None:
    """Constants to replace `op`, if all that it reads is constant."""
    definition, arrays = op.definition, []
    if definition.kernel is None or definition.has_effect or not op.operands:
        return None
    for operand in op.operands:
        if (array := array_of(operand)) is None:
            return None
        arrays.append(array)
    types = [x.type for x in handles(op.results)]
    if not all(kind.is_static for kind in types):
        return None
    splats = [splat_of(x) for x in op.operands]
    is_splat = all(splat is not None for splat in splats)
    try:
        with np.errstate(all="ignore"):
            if is_splat and definition.is_view:
                return [_constant(splats[0], types[0])]
            if is_splat and definition.is_elementwise:
                return [_constant(definition.kernel(np, *splats, **op.attrs), types[0])]
            if (
                max(x.type.size for x in handles([*op.operands, *op.results]))
                <= _MOST_FOLDED_ELEMENTS
            ):
                results = unpack(definition.kernel(np, *arrays, **op.attrs))
                return list(map(_constant, results, types))
    except (Error, ArithmeticError, IndexError, ValueError):
        pass  # it may never run, so it fails only when it does
    return None


def _constant(values: Any, kind: TensorType) -> Any:
    values = np.asarray(values, kind.dtype)
    if len(set(map(exact_key, values.flat))) == 1:
        return pd_op.full(kind.shape, values.flat[0], kind.dtype)
    return pd_op.assign_value(values=values)
