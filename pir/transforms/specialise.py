"""Shape specialisation: a program is rebuilt for the shapes of its feeds, composites expanded.

    %x = data : tensor<?xf32>   ->   %x = data : tensor<4xf32>
    %m = mean(%x)                    %m = divide(sum(%x), full {value = 4.0})

The type of a loop variable is widened until the body keeps it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import cast
from weakref import WeakKeyDictionary

from xdsl.ir import Block, SSAValue

from pir.core.building.builder import Builder, derived_from, fresh_state
from pir.core.building.transactions import discard, transaction
from pir.core.building.value import Value, handles
from pir.core.definition import OpDef, unpack
from pir.core.definition.inputs_outputs import Input, Output, inputs_of, outputs_of
from pir.core.diagnostics.errors import Error
from pir.core.ir.interfaces import IfLike, LoopLike
from pir.core.ir.types import Shape, TensorType
from pir.core.ir.xdsl_adapter import set_type
from pir.core.operation import Op, ops_of, pass_on_name, terminator
from pir.core.program import Program
from pir.dialects import builtin, cf, pd_kernel, pd_op


def specialise(
    program: Program, shapes: Mapping[str, Shape] | None = None, *, native: bool = False
) -> Program:
    """A copy with its inputs first, its outputs last, and no composite that lacks a kernel.

    With the `shapes` of the feeds, every size that follows from them becomes static.
    """
    copy, rebuilder = Program(), _Rebuilder(shapes)
    with building_kernels(native), Builder(copy.block):
        rest = [op for op in ops_of(program.block) if not isinstance(op.definition, Input | Output)]
        rebuilder.ops([*inputs_of(program.block), *rest, *outputs_of(program.block)])
    copy.counterparts = WeakKeyDictionary({old: new.ssa for old, new in rebuilder.new.items()})
    return copy


def building_kernels(native: bool = False) -> AbstractContextManager[None]:
    """Inside, a composite expands as it is built, unless its own kernel is what will run."""

    def should_expand(definition: OpDef, operands: Sequence[Value]) -> bool:
        return definition.kernel is None or native

    return fresh_state(should_expand=should_expand)


class _Rebuilder:
    def __init__(self, shapes: Mapping[str, Shape] | None) -> None:
        self.shapes = shapes
        self.new: dict[SSAValue, Value] = {}
        # Each loop's last fixpoint. Starting there keeps nested loops from taking 2**depth.
        self.carried: dict[Op, list[TensorType]] = {}
        self.rules = {
            pd_op.data: self.data,
            LoopLike: self.loop,
            IfLike: self.branch,
            cf.tuple_pop: self.pop,
            pd_kernel.phi_kernel: self.lowered,
            pd_kernel.jit_kernel: self.lowered,
        }

    def ops(self, ops: Sequence[Op]) -> None:
        for op in ops:
            if op.definition is builtin.combine:  # its users see through it
                continue
            operands = [self.new[x] for x in op.inputs]
            try:
                with derived_from(op):
                    results = self.rules.get(op.kind, self.ordinary)(op, operands)
            except Error as error:
                raise (error if op.regions else error.at(op)) from None
            self.define(op.results, results)

    def define(self, olds: Sequence[SSAValue], news: Sequence[Value]) -> None:
        for old, new in zip(olds, news, strict=True):
            self.new[old] = new
            pass_on_name(old, new.ssa)

    def region(self, old: Block, new: Block) -> list[Value]:
        """Rebuild all but the terminator, and return what that yields."""
        self.define(old.args, handles(new.args))
        with Builder(new):
            self.ops(ops_of(old)[:-1])
        return [self.new[x] for x in terminator(old).operands]

    def finish(self, old: Block, new: Block, yielded: Sequence[Value]) -> None:
        with Builder(new), derived_from(terminator(old)):
            cf.yield_(yielded)

    def ordinary(self, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        return unpack(op.definition.rebuild(operands, op.attrs))

    def lowered(self, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        raise Error("this program is already lowered", hint="run it with pir.InterpreterCore")

    def data(self, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        attrs = op.attrs
        shape = (self.shapes or {}).get(attrs["name"], attrs["shape"])
        return [pd_op.data(attrs["name"], shape, attrs["dtype"])]

    def loop(self, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        cond, *starts = operands
        types = [x.type for x in (handles(op.results) if self.shapes is None else starts)]
        types = _widened(self.carried.get(op, types), starts)
        while True:  # each round makes one more size dynamic or types a start, so this ends
            with transaction() as built:
                loop = pd_op.while_(cond, starts, types)
                yielded = self.region(op.blocks[0], loop.body)
            nexts = [x.type for x in yielded[1:]]
            adopts = list(map(pd_op.placeholder.stands_for, starts, nexts))
            if (wider := _widened(types, yielded[1:])) == types and not any(adopts):
                self.finish(op.blocks[0], loop.body, yielded)
                self.carried[op] = types
                return loop.results
            discard(built)
            if any(adopts):  # the only way in which types get narrower
                self.carried.clear()
            starts = list(map(_typed, starts, nexts))
            types = [x.type if is_new else kind for x, is_new, kind in zip(starts, adopts, wider)]

    def branch(self, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        branch = pd_op.if_(operands[0], [x.type for x in handles(op.results)])
        yes, no = map(self.region, op.blocks, branch.op.blocks)
        for block, own, other in zip(branch.op.blocks, (yes, no), (no, yes)):
            with Builder(block):
                own[:] = [_typed(x, y.type) for x, y in zip(own, other)]
        for result, found in zip(branch.op.results, _widened([x.type for x in yes], no)):
            set_type(result, found)  # nothing uses it yet
        for old, new, yielded in zip(op.blocks, branch.op.blocks, (yes, no)):
            self.finish(old, new, yielded)
        return branch.results

    def pop(self, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        (outlet,) = operands
        all_pushes_seen = 0 < len(cf.pushes(cast(Op, outlet.op))) == len(cf.pushes(cf.stack_of(op)))
        return cf.tuple_pop(
            outlet, None if all_pushes_seen else [x.type for x in handles(op.results)]
        )


def _widened(types: Sequence[TensorType], values: Sequence[Value]) -> list[TensorType]:
    return [kind.join(value.type) or kind for kind, value in zip(types, values)]


def _typed(value: Value, kind: TensorType) -> Value:
    """A placeholder takes the type of what its variable holds otherwise."""
    if pd_op.placeholder.stands_for(value, kind):
        return cast(Value, pd_op.full(kind.shape, 0, kind.dtype))
    return value
