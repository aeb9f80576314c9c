"""Ops of a lowered program. Control flow, stacks, feeds and fetches stay as they were."""

from __future__ import annotations

import string
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias, cast

from xdsl.ir import Block, SSAValue

from pir.core.definition import Emitter, Namespace, OpDef, unpack
from pir.core.definition.inputs_outputs import Boundary
from pir.core.definition.op_def import is_static
from pir.core.diagnostics.errors import Error
from pir.core.ir.attributes import Literal
from pir.core.ir.registry import RETIRED, lookup
from pir.core.ir.traits import Trait
from pir.core.ir.types import DTYPES, DTYPES_BY_NAME, Array, DType, TensorType
from pir.core.operation import Op, captured, ops_of
from pir.dialects.cf import RegionOp, StackCreate, StackOp, Yield
from pir.dialects.pd_op.elementwise.complex_numbers import as_complex, as_real


class KernelKey(NamedTuple):
    """What a kernel is chosen by. It prints as `pd_op.add:cpu:f32`."""

    op: str
    place: str
    dtype: DType

    @property
    def kind(self) -> str:
        """The place without its device."""
        return self.place.rstrip(string.digits)

    def __str__(self) -> str:
        return f"{self.op}:{self.place}:{DTYPES[self.dtype].name}"

    @classmethod
    def parse(cls, text: str) -> KernelKey:
        op, place, dtype = text.split(":")
        return cls(op, place, DTYPES_BY_NAME[dtype])


Pairs: TypeAlias = tuple[tuple[int, int], ...]
_read_key = lru_cache(maxsize=4096)(KernelKey.parse)


class PhiKernel(OpDef):
    """A call of one array kernel, with the attributes of the op that it computes.

    `inplace` pairs results with the operands that they overwrite, and `buffers` pairs results with
    the numbers of buffers that several values share.
    """

    has_effect = True  # merging or moving a call would invalidate those memory plans
    traits = {Trait.CAN_RAISE}

    def infer(
        self,
        *operands: TensorType,
        kernel: str,
        inplace: Pairs = (),
        buffers: Pairs = (),
        **attrs: Any,
    ) -> Any:
        return lookup(KernelKey.parse(kernel).op).result_types(operands, attrs)

    def key(self, op: Op) -> KernelKey:
        return _read_key(cast(Literal, op.attributes["kernel"]).data)

    def own_attrs(self, op: Op) -> dict[str, Any]:
        """The attributes of the op that is computed."""
        return {k: v for k, v in op.attrs.items() if k not in ("kernel", "inplace", "buffers")}

    def pairs(self, op: Op, plan: str) -> Pairs:
        """The attribute "inplace" or "buffers"."""
        return cast(Literal, op.attributes[plan]).data if plan in op.attributes else ()

    def mark(self, op: Op, **plans: Pairs) -> None:
        for plan, pairs in plans.items():
            if pairs:
                op.attributes[plan] = Literal(pairs)
            else:
                op.attributes.pop(plan, None)

    def declared_pairs(self, op: Op) -> list[tuple[int, int]]:
        return list(self.semantics(op).inplace_pairs(op, self.key(op).kind))

    def semantics(self, op: Op) -> OpDef:
        return lookup(self.key(op).op)

    def verify(self, op: Op) -> None:
        if tuple(self.result_types(op.operand_types, op.attrs)) != op.result_types:
            raise Error("its result types do not follow from its operands")
        self.semantics(op).verify_attribute_kinds(self.own_attrs(op))
        for pair in self.pairs(op, "inplace"):
            if pair not in self.declared_pairs(op):
                raise Error(f"{self.key(op).op} declares no in-place pair {list(pair)}")
        for position, number in self.pairs(op, "buffers"):
            if position not in range(len(op.results)) or type(number) is not int or number < 0:
                raise Error("`buffers` must pair results with numbers from 0 up")


class JitKernel(RegionOp):
    """A region that runs as one native function of the op's operands.

    With a `place`, it is generated for that CUDA device instead.
    """

    region_count = 1

    def verify(self, op: Op) -> None:
        if op.blocks[0].arg_types != op.operand_types or captured(op):
            raise Error("its region must read outer values only through arguments of their types")

    def check_yield(self, op: Op, values: Sequence[SSAValue]) -> None:
        if tuple(value.type for value in values) != op.result_types:
            raise Error("its region must yield values of its result types")


class Memcpy(OpDef):
    """Its operands on the place `to`. One that is there already is not copied."""

    has_effect = True

    def infer(self, *values: TensorType, to: str) -> Sequence[TensorType]:
        if not (values and isinstance(to, str)):
            raise Error("it takes tensors, and the name of a place")
        return values


class CallOnPairs(OpDef):
    """`op`, with a pair of floats in place of each complex number.

    `pairs` numbers the operands that stand for complex ones, and `attrs` holds names and values.
    """

    traits = {Trait.CAN_RAISE}

    def infer(self, *operands: TensorType, op: str, attrs: Any, pairs: tuple[int, ...]) -> Any:
        whole = [as_complex.infer(x) if k in pairs else x for k, x in enumerate(operands)]
        results: Any = lookup(op).result_types(whole, dict(attrs))
        return [as_real.infer(x) if x.is_complex else x for x in results]

    def kernel(self, xp: Namespace, *arrays: Array, op: str, attrs: Any, pairs: Any) -> Any:
        definition: Any = lookup(op)
        given = arrays if definition.is_built_in else [x.copy() for x in arrays]  # it may keep them
        whole = [as_complex.kernel(xp, x) if k in pairs else x for k, x in enumerate(given)]
        results = unpack(definition.kernel(xp, *whole, **dict(attrs)))
        return self.pack([as_real.kernel(xp, x) if x.dtype.kind == "c" else x for x in results])

    def is_native(self, op: Op) -> bool:
        return lookup(op.attrs["op"]).native_on_pairs is not None and is_static(op)

    def native(self, g: Emitter, *types_and_operands: Any, op: str, attrs: Any, pairs: Any) -> Any:
        return cast(Any, lookup(op)).native_on_pairs(g, *types_and_operands, **dict(attrs))


call_on_pairs = CallOnPairs("pd_kernel.call_on_pairs")
memcpy = Memcpy("pd_kernel.memcpy")
phi_kernel = PhiKernel("pd_kernel.phi_kernel")
jit_kernel = JitKernel("pd_kernel.jit_kernel")
RETIRED.add("pd_kernel.prefetch")  # a hint to start a copy to the host early


def is_structural(definition: OpDef) -> bool:
    """Whether the interpreter itself runs such an op."""
    return isinstance(definition, (Boundary, RegionOp, Yield, StackCreate, StackOp, Memcpy))


def is_device_kernel(op: Op) -> bool:
    return op.definition is jit_kernel and place_of(op) != "cpu"


def place_of(op: Op) -> str | None:
    """The name of the place where a kernel or a copy puts its results."""
    if op.definition is phi_kernel:
        return phi_kernel.key(op).place
    if op.definition is jit_kernel:
        return str(op.attrs.get("place", "cpu"))
    return op.attrs["to"] if op.definition is memcpy else None


def is_lowered(block: Block) -> bool:
    return any(op.definition in (phi_kernel, jit_kernel) for op in interpreted_ops(block))


def interpreted_ops(block: Block) -> Iterator[Op]:
    """Every op but those inside native kernels, each before the ops in its regions."""
    for op in ops_of(block):
        yield op
        if op.regions and op.definition is not jit_kernel:
            for inner in op.blocks:
                yield from interpreted_ops(inner)
