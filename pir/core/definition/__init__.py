"""Declaring an op: its operands and attributes, its rules, and the `<op>_grad` that follows."""

from pir.core.definition import grad_op
from pir.core.definition.emitter import Emitter, NativeMemory, NativeTensor, Operand
from pir.core.definition.op_def import Attrs, Namespace, OpDef, Rule
from pir.core.definition.signature import unpack

__all__ = [
    "Attrs", "Emitter", "Namespace", "NativeMemory", "NativeTensor", "OpDef", "Operand", "Rule",
    "unpack",
]  # fmt: skip
