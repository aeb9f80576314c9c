"""Which inputs of an op decide how large its results are, or where its window lies."""

from __future__ import annotations

from xdsl.ir import SSAValue

from pir.core.definition.grad_op import GradOp
from pir.core.ir.types import TensorType, tensor_type
from pir.core.operation import Op, contents_read
from pir.dialects import builtin, pd_op
from pir.dialects.pd_op.indexing.fixed_size_slices import Window
from pir.dialects.pd_op.indexing.subscript_encoding import OPERAND, entries


def is_static(x: SSAValue) -> bool:
    return isinstance(x.type, TensorType) and x.type.is_static


def sizing_inputs(op: Op) -> list[SSAValue]:
    """The inputs whose contents may decide the shape of a result."""
    definition = op.definition
    if op.regions or definition.has_effect or all(map(is_static, op.results)):
        return []
    if selects(definition):
        return []
    follows_operands = definition.is_built_in and not all(map(is_static, op.inputs))
    if definition is builtin.combine or (follows_operands and definition is not pd_op.nonzero):
        return []
    return contents_read(op)


def bounds(op: Op) -> list[SSAValue]:
    """The integer scalars of a subscript with a window, or a slice that has run-time bounds."""

    def has_bounds(part: object) -> bool:
        is_slice = isinstance(part, slice) and OPERAND in (part.start, part.stop, part.step)
        return is_slice or isinstance(part, Window)

    if not (selects(op.definition) and any(map(has_bounds, entries(op.attrs["key"])))):
        return []
    return [x for x in op.inputs if not tensor_type(x).is_inexact and not tensor_type(x).ndim]


def selects(definition: object) -> bool:
    if isinstance(definition, GradOp):
        return definition.forward is pd_op.slice or selects(definition.forward)
    return definition in (pd_op.index, pd_op.index_put, pd_op.index_add)
