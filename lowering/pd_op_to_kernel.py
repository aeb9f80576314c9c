"""Choosing an array kernel for each op."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Attribute, Block

from pir.core.boundary import Boundary
from pir.core.builder import Builder, derived_from
from pir.core.definition import Attrs, OpDef
from pir.core.errors import Error
from pir.core.operation import Op, ops_of, replace
from pir.core.passes import register_pass
from pir.core.program import Program, as_program
from pir.core.types import FLOAT32, TensorType
from pir.core.value import Value, handles
from pir.dialects import cf, pd_kernel
from pir.lowering.kernels import find_kernel
from pir.lowering.places import Place, as_place, place_named
from pir.transforms.specialise import specialise


def pd_op_to_kernel(program: Program, place: Place | None = None) -> Program:
    """A new program with a kernel call for each op, and for each op that a composite stands for."""
    as_program(program).verify()
    lowered = specialise(program)
    select_kernels(lowered.block, as_place(place))
    return lowered


def choose_kernels(program: Program, *, place: str = "cpu") -> None:
    """Turn a `pd_op` program into a kernel program for "cpu", "cuda" or "cuda1"."""
    program.take(pd_op_to_kernel(program, place_named(place)))


register_pass(choose_kernels, "pd_op_to_kernel")


def is_structural(definition: OpDef) -> bool:
    """Whether the interpreter itself runs such an op."""
    families = Boundary | cf.RegionOp | cf.Yield | cf.StackCreate | cf.StackOp
    return isinstance(definition, families)


def select_kernels(block: Block, place: Place) -> None:
    for op in ops_of(block):
        if not is_structural(op.definition):
            with Builder.before(op), derived_from(op):
                try:
                    call = call_kernel(
                        op.definition, handles(op.operands), op.result_types, op.attrs, place
                    )
                except Error as error:
                    raise error.at(op) from None
            replace(op, call.results)
        elif op.definition is not pd_kernel.jit_kernel:
            for inner in op.blocks:
                select_kernels(inner, place)


def call_kernel(
    definition: OpDef,
    operands: Sequence[Value],
    result_types: Sequence[Attribute],
    attrs: Attrs,
    place: Place,
) -> Op:
    """The dtype that chooses the kernel is that of the first operand or result that is no bool."""
    types = [*(x.type for x in operands), *result_types]
    dtypes = [kind.dtype for kind in types if isinstance(kind, TensorType)] or [FLOAT32]
    dtype = next((dtype for dtype in dtypes if dtype.kind != "b"), dtypes[0])
    key = pd_kernel.KernelKey(definition.name, str(place), dtype)
    find_kernel(key)
    return pd_kernel.phi_kernel.create(operands, result_types, {"kernel": str(key), **attrs})
