"""Code generation for the body of a `pd_kernel.jit_kernel`, op by op.

Control flow and stacks are emitted here. Every other op emits itself, by its `native` rule.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, cast

from xdsl.ir import Block, SSAValue

from pir.core.definition import unpack
from pir.core.diagnostics.errors import Error
from pir.core.ir.interfaces import IfLike, LoopLike
from pir.core.ir.types import BOOL, tensor_type
from pir.core.operation import Op, ancestors, block_of, ops_of, terminator, users, walk
from pir.dialects import cf, pd_op
from pir.lowering.codegen.buffer_assignment import BufferAssignment
from pir.lowering.codegen.emitter import Emitter, has_pending_write
from pir.lowering.codegen.kernels.matmul import pack_invariant
from pir.lowering.codegen.llvm.function import Function
from pir.lowering.codegen.llvm.vector import Vector
from pir.lowering.codegen.native_code import NativeCode, given_arrays, place_arena
from pir.lowering.codegen.schedule.fusion import inlined_ops, is_small
from pir.lowering.codegen.stacks import Stack
from pir.lowering.codegen.tensors.tensor import Memory, Registers, Tensor


def generate(body: Block, vector_bytes: int, vector_registers: int) -> NativeCode:
    return _Region(body, Function(vector_bytes, vector_registers)).emit()


class _Region:
    def __init__(self, body: Block, fn: Function) -> None:
        self.body, self.fn = body, fn
        self.g = Emitter(fn, lambda position: self.buffers[cast(Op, fn.op).results[position]])
        self.inlined = inlined_ops(body)
        self.buffers: BufferAssignment = BufferAssignment(self.g, body, self.inlined)
        self.reserved: dict[Op, list[Memory]] = {}
        self.tensors: dict[SSAValue, Tensor] = {}
        self.stacks: dict[Op, Stack] = {}
        self.rules = {
            LoopLike: self.loop,
            IfLike: self.branch,
            cf.stack_create: self.stack_create,
            cf.tuple_push: self.push,
            cf.tuple_pop: self.pop,
            cf.has_elements: self.stack_size,
            cf.stack_size: self.stack_size,
        }

    def define(self, value: SSAValue, tensor: Tensor) -> None:
        if is_small(value) and has_pending_write(tensor):  # loading it now would end the fusion
            is_in_memory = self.buffers.is_assigned(tensor, value)
            self.tensors[value] = tensor if is_in_memory else self.g.stored(tensor)
        else:
            self.tensors[value] = Registers(tensor) if is_small(value) else tensor

    def emit(self) -> NativeCode:
        fn, results = self.fn, list(terminator(self.body).operands)
        arrays = given_arrays(fn, [tensor_type(x) for x in (*self.body.args, *results)])
        outputs = arrays[len(self.body.args) :]
        for arg, array in zip(self.body.args, arrays):
            self.define(arg, self.buffers.input_in_best_layout(arg, array))
        for result, output in zip(results, outputs):
            self.buffers.offer_output(result, output)
        self.block(self.body)
        for result, output in zip(results, outputs):
            self.g.copy(output, self.tensors[result])
        fn.flush()
        arena_bytes = place_arena(fn, self.g.arena)
        return NativeCode(
            llvm=fn.text(),
            arena_bytes=arena_bytes,
            entry_bytes=[stack.entry_bytes for stack in self.stacks.values()],
            requests=fn.requests,
            constants=self.g.constants,
            parallel_work=fn.parallel_work,
        )

    def block(self, block: Block) -> None:
        ops = ops_of(block)[:-1]
        for op in filter(_is_only_stack_op_here, ops):
            self.reserve_entry(op)
        dying: defaultdict[Op | None, list[SSAValue]] = defaultdict(list)
        for op in ops:
            self.fn.op = op
            self.fn.maybe_split()
            self.rules.get(op.kind, self.native_op)(op)
            for result in (x for x in op.results if self.buffers.is_temporary(x)):
                dying[self.buffers.liveness.last_reader(result) or op].append(result)
            for value in dying.pop(op, ()):
                self.buffers[value].buffer.is_dead = self.buffers[value].buffer.nbytes > 0

    def reserve_entry(self, push: Op) -> None:
        """Push at the start of the block, so that values are computed straight into the entry."""
        self.reserved[push] = entry = self.stacks[cf.stack_of(push)].push()
        for value, slot in zip(push.operands[1:], entry):
            if block_of(value) is push.parent:
                self.buffers.offer_entry(value, slot)

    def native_op(self, op: Op) -> None:
        definition = op.definition
        assert definition.native is not None
        kind = op.results[0].type if len(op.results) == 1 else op.result_types
        operands = [self.tensors[x] for x in op.operands]
        try:
            tensors = unpack(definition.native(self.g, kind, *operands, **op.attrs))
        except Error as error:
            raise error.at(op) from None
        for result, tensor in zip(op.results, tensors, strict=True):
            is_stored = op not in self.inlined and not is_small(result)
            self.define(result, self.store(result, tensor) if is_stored else tensor)

    def store(self, value: SSAValue, tensor: Tensor) -> Memory:
        self.g.copy(memory := self.buffers[value], tensor)
        return memory

    def move(self, sources: Sequence[SSAValue], targets: Sequence[SSAValue]) -> None:
        """A parallel move of each source into its target's buffer."""
        pairs = [
            (self.tensors[source], self.buffers[target]) for source, target in zip(sources, targets)
        ]
        pairs = [(source, memory) for source, memory in pairs if not memory.is_same_as(source)]
        overwritten = {memory.buffer for _, memory in pairs}
        staged = [x if overwritten.isdisjoint(x.buffers) else self.g.stored(x) for x, _ in pairs]
        for source, (_, memory) in zip(staged, pairs):
            self.g.copy(memory, source)

    def condition(self, cond: SSAValue, op: Op) -> str:
        tensor = self.tensors[cond]
        first = tensor.load([0] * tensor.ndim)
        if tensor.size > 1:
            self.fn.op, error = op, cast(Any, op.definition).disagreement
            self.g.each(
                tensor.shape, lambda i: self.g.m.require(tensor.load(i) == first, lambda: error(op))
            )
        return first.name

    def move_and_test(self, values: Sequence[SSAValue], cond: SSAValue, loop: Op) -> str:
        """Read the condition last if possible: that flushes, and the moves should fuse first."""
        early = None if is_small(cond) else self.condition(cond, loop)
        self.move(values, loop.blocks[0].args)
        return early or self.condition(cond, loop)

    def pack_invariants(self, loop: Op) -> None:
        for op in walk([loop]):
            for position, x in enumerate(op.operands if op.definition is pd_op.matmul else ()):
                if x in self.tensors:
                    a, b = (tensor_type(operand).shape for operand in op.operands)
                    pack_invariant(self.g, a, b, position, self.tensors[x])

    def loop(self, op: Op) -> None:
        loop = LoopLike(op)

        def iteration() -> str:
            for arg in loop.body.args:
                self.define(arg, self.buffers[arg])
            self.block(loop.body)
            return self.move_and_test(loop.nexts, loop.next_condition, op)

        packed, enter = dict(self.g.packed), self.move_and_test(loop.starts, loop.condition, op)
        self.pack_invariants(op)
        self.fn.repeat(enter, iteration)
        self.g.packed = packed
        for result in op.results:
            self.define(result, self.buffers[result])

    def branch(self, op: Op) -> None:
        def side(block: Block) -> None:
            self.block(block)
            self.move(terminator(block).operands, op.results)

        yes, no = op.blocks
        cond = self.condition(IfLike(op).condition, op)
        self.fn.branch(cond, lambda: side(yes), lambda: side(no))
        for result in op.results:
            self.define(result, self.buffers[result])

    def stack_create(self, op: Op) -> None:
        tuples = [push.operands[1:] for push in cf.pushes(op)]
        tuples += [pop.results for pop in cf.pops(op)]
        self.stacks[op] = Stack(self.fn, len(self.stacks), cf.joined_types(tuples or [()]))

    def push(self, op: Op) -> None:
        entry = self.reserved[op] if op in self.reserved else self.stacks[cf.stack_of(op)].push()
        for slot, value in zip(entry, op.operands[1:]):
            self.g.copy(slot, self.tensors[value])

    def pop(self, op: Op) -> None:
        entries = self.stacks[cf.stack_of(op)].pop(lambda: cf.tuple_pop.underflow(op))
        for result, entry in zip(op.results, entries):
            self.define(result, self.store(result, entry) if self.buffers.owns(result) else entry)

    def stack_size(self, op: Op) -> None:
        size, kind = self.stacks[cf.stack_of(op)].size.get(), tensor_type(op.results[0])
        answer: Vector = size > 0 if kind.dtype == BOOL else size
        self.define(op.results[0], self.g.formula(kind, lambda index: answer))


def _is_only_stack_op_here(op: Op) -> bool:
    """Whether `op` is a push on a stack from outside its block, and its only use there."""
    if op.definition is not cf.tuple_push or (stack := cf.stack_of(op)).parent is op.parent:
        return False
    others = (user for handle in stack.results for user in users(handle) if user is not op)
    return not any(
        outer.parent is op.parent for user in others for outer in (user, *ancestors(user))
    )
