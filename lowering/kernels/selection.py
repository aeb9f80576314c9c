"""Kernel selection (`pd_op_to_kernel`): binds each op to an array kernel, by place and dtype.

A missing kernel is then a compile-time error, and a run looks nothing up.

    %1 = pd_op.exp(%0)   ->   %1 = pd_kernel.phi_kernel(%0) {kernel = "pd_op.exp:cpu:f32"}
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from xdsl.ir import Block

from pir.core.diagnostics.errors import Error
from pir.core.ir.attributes import Literal
from pir.core.ir.types import FLOAT32, TensorType
from pir.core.operation import Op
from pir.core.program import Program, as_program
from pir.core.rewrite.passes import register_pass
from pir.dialects import pd_kernel
from pir.lowering.cuda.copy_insertion import insert_copies
from pir.lowering.cuda.placement import HOST, Placement
from pir.lowering.kernels.registry import find_kernel, never_aliases
from pir.lowering.places import CUDAPlace, Place, as_place, place_named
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


def select_kernels(block: Block, place: Place) -> None:
    """For a CUDA place, this also leaves some ops on the host and inserts the copies."""
    on_host: Collection[Op] = ()
    if isinstance(place, CUDAPlace):
        placement = Placement(block)
        on_host = set(filter(placement.runs_on_host, pd_kernel.interpreted_ops(block)))
        insert_copies(block, placement, str(place))
    for op in pd_kernel.interpreted_ops(block):
        if not pd_kernel.is_structural(op.definition):
            select_kernel(op, HOST if op in on_host else str(place))


def kernel_key(op: Op, place: str) -> pd_kernel.KernelKey:
    """The dtype that chooses the kernel is that of the first operand or result that is no bool."""
    types = (x.type for x in (*op.operands, *op.results))
    dtypes = [kind.dtype for kind in types if isinstance(kind, TensorType)] or [FLOAT32]
    dtype = next((dtype for dtype in dtypes if dtype.kind != "b"), dtypes[0])
    return pd_kernel.KernelKey(op.name, place, dtype)


def array_kernel(op: Op) -> Callable[..., Any]:
    """The kernel of an op that is not lowered, as a function of arrays that it does not keep."""
    kernel = find_kernel(key := kernel_key(op, HOST))(np, op.attrs)
    return kernel if never_aliases(key) else lambda *arrays: kernel(*[x.copy() for x in arrays])


def select_kernel(op: Op, place: str) -> None:
    """Turn `op` into a call of its kernel, with the same results."""
    key = kernel_key(op, place)
    try:
        find_kernel(key)
    except Error as error:
        raise error.at(op) from None
    op.__class__ = pd_kernel.phi_kernel.op_class  # much cheaper than replacing it
    op.attributes = {"kernel": Literal(str(key)), **op.attributes}
