"""Ops of a lowered program. Control flow, stacks, feeds and fetches stay as they were."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from xdsl.ir import SSAValue

from pir.core.definition import OpDef
from pir.core.errors import Error
from pir.core.operation import Op, captured
from pir.core.registry import lookup
from pir.core.types import DTYPE_NAMES, DTYPES_BY_NAME, DType, TensorType
from pir.dialects.cf import RegionOp


class KernelKey(NamedTuple):
    """What a kernel is chosen by. It prints as `pd_op.add:cpu:f32`."""

    op: str
    place: str
    dtype: DType

    def __str__(self) -> str:
        return f"{self.op}:{self.place}:{DTYPE_NAMES[self.dtype]}"

    @classmethod
    def parse(cls, text: str) -> KernelKey:
        op, place, dtype = text.split(":")
        return cls(op, place, DTYPES_BY_NAME[dtype])


class PhiKernel(OpDef):
    """A call of one array kernel, with the attributes of the op that it computes."""

    def infer(self, *operands: TensorType, kernel: str, inplace: bool = False, **attrs: Any) -> Any:
        definition = lookup(KernelKey.parse(kernel).op)
        if inplace and not definition.is_update:
            raise Error(f"{definition.name} cannot work in place")
        return definition.result_types(operands, attrs)

    def semantics(self, op: Op) -> OpDef:
        return lookup(KernelKey.parse(op.attrs["kernel"]).op)

    def can_raise(self, op: Op) -> bool:
        return True

    def verify(self, op: Op) -> None:
        if tuple(self.result_types(op.operand_types, op.attrs)) != op.result_types:
            raise Error("its result types do not follow from its operands")


class JitKernel(RegionOp):
    """A region that runs as one native function of the op's operands."""

    region_count = 1

    def verify(self, op: Op) -> None:
        if op.blocks[0].arg_types != op.operand_types or captured(op):
            raise Error("its region must read outer values only through arguments of their types")

    def check_yield(self, op: Op, values: Sequence[SSAValue]) -> None:
        if tuple(value.type for value in values) != op.result_types:
            raise Error("its region must yield values of its result types")


phi_kernel = PhiKernel("pd_kernel.phi_kernel")
jit_kernel = JitKernel("pd_kernel.jit_kernel")
