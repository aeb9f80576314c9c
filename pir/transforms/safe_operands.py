"""Operands on which an op cannot fail, for running it where its result is not wanted."""

from __future__ import annotations

from collections.abc import Callable
from functools import singledispatch
from typing import TypeAlias

from pir.core.building.value import Tensor
from pir.core.definition import OpDef
from pir.core.ir.traits import Trait
from pir.core.ir.types import tensor_type
from pir.core.operation import Op
from pir.dialects import pd_op
from pir.dialects.pd_op.elementwise.conversion import Narrow
from pir.dialects.pd_op.elementwise.logic import CheckCount
from pir.dialects.pd_op.elementwise.python_numbers import Exact
from pir.dialects.pd_op.elementwise.transcendental import Pow
from pir.dialects.pd_op.indexing.read_write import Index, Update, index_operands, selection_of
from pir.dialects.pd_op.indexing.selection import Pick, Run
from pir.dialects.pd_op.linalg.linear_systems import OnSquareMatrices
from pir.dialects.pd_op.nn.layers import CheckLabel

#: By position, what builds a stand-in that broadcasts to the operand.
Idle: TypeAlias = dict[int, Callable[[], Tensor]]


def safe_operands(op: Op) -> Idle | None:
    """Empty if `op` cannot fail anyway, and None if no operands are known to be safe."""
    if not op.definition.can_raise(op):
        return {}
    is_static = all(tensor_type(x).is_static for x in (*op.inputs, *op.results))
    return idle_for(op.definition, op) if is_static or op.has(Trait.ELEMENTWISE) else None


@singledispatch
def idle_for(family: OpDef, op: Op) -> Idle | None:
    return None


@idle_for.register
def _zero_and_one(family: Narrow | Exact | CheckLabel | CheckCount | Pow, op: Op) -> Idle:
    """Bools, since those take on the dtype of any operand."""
    return {0: lambda: False} | dict.fromkeys(range(1, len(op.operands)), lambda: True)


@idle_for.register
def _identity(family: OnSquareMatrices, op: Op) -> Idle:
    size = tensor_type(op.operands[0]).shape[-1]
    return {0: lambda: (rows := pd_op.iota(size))[:, None] == rows}


@idle_for.register
def _first_element(family: Index | Update, op: Op) -> Idle | None:
    for read, size in zip(selection_of(op).reads, tensor_type(op.operands[0]).shape):
        window = read.window if isinstance(read, Run) else None
        if (isinstance(read, Pick) and not size) or (window and not window.fits(0, size)):
            return None
    return dict.fromkeys(index_operands(op), lambda: 0)
