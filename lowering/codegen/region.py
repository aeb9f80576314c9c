"""Code generation for the body of a `pd_kernel.jit_kernel`, op by op.

Control flow and stacks are emitted here. Every other op emits itself, by its `native` rule.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

from xdsl.ir import Block, SSAValue

from pir.analysis.integer_ranges import Ranges
from pir.analysis.loop_dependence import fits_of
from pir.core.definition import unpack
from pir.core.definition.emitter import SizedType
from pir.core.definition.op_def import is_static
from pir.core.diagnostics.errors import Error
from pir.core.ir.interfaces import IfLike, LoopLike
from pir.core.ir.types import BOOL, DYNAMIC, INT64, tensor_type
from pir.core.operation import Op, ancestors, block_of, ops_of, terminator, users, walk
from pir.dialects import cf, pd_op
from pir.dialects.pd_op.indexing.read_write import index_operands
from pir.lowering.codegen.buffer_assignment import BufferAssignment
from pir.lowering.codegen.emitter import Emitter, has_pending_write
from pir.lowering.codegen.host import call_kernel
from pir.lowering.codegen.kernels.matmul import pack_invariant
from pir.lowering.codegen.llvm.affine import as_vector
from pir.lowering.codegen.llvm.function import Function
from pir.lowering.codegen.llvm.vector import Variable, Vector
from pir.lowering.codegen.native_code import NativeCode, given_arrays, new_output, place_arena
from pir.lowering.codegen.schedule.fusion import inlined_ops, is_small
from pir.lowering.codegen.stacks import EntryArray, Stack
from pir.lowering.codegen.tensors.arena import Buffer
from pir.lowering.codegen.tensors.sizes import (
    SHORT,
    Shape,
    dynamic_in,
    estimate,
    estimated,
    filled,
    new_size,
)
from pir.lowering.codegen.tensors.tensor import Memory, Registers, Tensor

#: Gives the array kernel of an op that has no native code.
KernelOf = Callable[[Op], Callable[..., Any]]
_MIN_FOR_CALL = 4096  # elements; with fewer, calling back into Python costs more than it saves


def generate(
    body: Block, vector_bytes: int, vector_registers: int, kernel_of: KernelOf, may_speculate: bool
) -> NativeCode:
    return _Region(body, Function(vector_bytes, vector_registers), kernel_of, may_speculate).emit()


class _CarriedSizes:
    """The run-time sizes of a loop variable or of a branch's result."""

    def __init__(self, fn: Function, value: SSAValue) -> None:
        self._fn, self._type = fn, tensor_type(value)
        zero, count = Vector.constant(fn, 0, INT64), self._type.shape.count(DYNAMIC)
        self._variables, self._estimates = [Variable(zero) for _ in range(count)], [SHORT] * count

    def set(self, shape: Shape) -> None:
        for k, size in enumerate(dynamic_in(self._type, shape)):
            self._variables[k].set(as_vector(self._fn, size))
            self._estimates[k] = max(self._estimates[k], estimate(size))

    def get(self) -> Shape:
        return filled(
            self._type, map(new_size, (x.get() for x in self._variables), self._estimates)
        )


class _Region:
    def __init__(self, body: Block, fn: Function, kernel_of: KernelOf, may_speculate: bool) -> None:
        self.body, self.fn, self.kernel_of = body, fn, kernel_of
        self.g = Emitter(fn, self.destination, may_speculate)
        self.inlined, self.ranges = inlined_ops(body), Ranges(is_whole=True)
        self.buffers: BufferAssignment = BufferAssignment(self.g, body, self.inlined)
        self.reserved: dict[Op, list[Memory]] = {}
        self.tensors: dict[SSAValue, Tensor] = {}
        self.result_shapes: Sequence[Shape] = ()  # of the current op
        self.stacks: dict[Op, Stack] = {}
        self.entry_arrays: list[EntryArray] = []
        self.rules = {
            LoopLike: self.loop,
            IfLike: self.branch,
            cf.stack_create: self.stack_create,
            cf.tuple_push: self.push,
            cf.tuple_pop: self.pop,
            cf.has_elements: self.stack_size,
            cf.stack_size: self.stack_size,
        }

    def destination(self, position: int) -> Memory:
        result = cast(Op, self.fn.op).results[position]
        return self.buffers.sized(result, self.result_shapes[position])

    def tensor(self, value: SSAValue) -> Tensor:
        tensor = self.tensors[value]
        return tensor.with_sizes(self.g.sizes.canonical(tensor.shape))

    @contextmanager
    def scope(self) -> Iterator[None]:
        with self.g.sizes.scope(), self.g.arena.scope():
            yield

    def define(self, value: SSAValue, tensor: Tensor) -> None:
        if is_small(value) and has_pending_write(tensor):  # loading it now would end the fusion
            is_in_memory = self.buffers.is_assigned(tensor, value)
            self.tensors[value] = tensor if is_in_memory else self.g.stored(tensor)
        else:
            self.tensors[value] = Registers(tensor) if is_small(value) else tensor

    def emit(self) -> NativeCode:
        fn, results = self.fn, list(terminator(self.body).operands)
        types = [tensor_type(x) for x in (*self.body.args, *results)]
        arrays = given_arrays(fn, types, len(self.body.args))
        outputs = arrays[len(self.body.args) :]
        for arg, array in zip(self.body.args, arrays):
            self.define(arg, self.buffers.input_in_best_layout(arg, array))
        sized: set[Buffer] = set()

        def allocated(position: int, shape: Shape) -> Buffer:
            if (buffer := outputs[position].buffer) not in sized:
                sized.add(buffer)
                allocate = partial(new_output, fn, position, buffer.pointer, shape)
                self.g.arena.allocate_later(buffer, allocate)
            return buffer

        for position, (result, output) in enumerate(zip(results, outputs)):
            if tensor_type(result).is_static:
                self.buffers.offer_output(result, output)
            else:
                self.buffers.offer_late_output(result, partial(allocated, position))
        self.block(self.body)
        for position, (result, output) in enumerate(zip(results, outputs)):
            tensor = self.tensor(result)
            if not tensor_type(result).is_static:
                output = Memory(fn, tensor.shape, tensor.dtype, allocated(position, tensor.shape))
            self.g.copy(output, tensor)
        fn.flush()
        layout = self.g.arena.lay_out(len(self.entry_arrays))
        arena_bytes = place_arena(fn, layout)
        return NativeCode(
            llvm=fn.text(),
            arena_bytes=arena_bytes,
            entry_bytes=[array.entry_bytes for array in self.entry_arrays],
            temporary_blocks=layout.blocks,
            requests=fn.requests,
            imports=dict(fn.imports.values()),
            parallel_work=fn.parallel_work,
            speculates=self.g.sizes.has_speculated,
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
            for buffer in filter(None, map(self.buffers.buffer_of, dying.pop(op, ()))):
                buffer.is_dead = buffer.nbytes > 0

    def reserve_entry(self, push: Op) -> None:
        """Push at the start of the block, so that values are computed straight into the entry."""
        stack = self.stacks[cf.stack_of(push)]
        self.reserved[push] = entry = stack.entries.push()
        for position, (value, slot) in enumerate(zip(push.operands[1:], entry)):
            if block_of(value) is push.parent and stack.holds_whole(position):
                self.buffers.offer_entry(value, slot)

    def native_op(self, op: Op) -> None:
        if not op.definition.is_native(op) or _is_worth_a_call(op):
            return self.array_kernel(op)
        types = list(map(tensor_type, op.results))
        try:
            self.g.sizes.operands = list(map(self.tensor, op.operands))
            self.g.index_fits = fits_of(op, self.ranges) if index_operands(op) else {}
            if not is_static(op):
                types = list(map(SizedType, self.shapes_of(op), (x.dtype for x in types)))
            self.result_shapes, operands = [x.shape for x in types], map(self.tensor, op.operands)
            kind = types[0] if len(types) == 1 else tuple(types)
            tensors = unpack(cast(Any, op.definition).native(self.g, kind, *operands, **op.attrs))
        except Error as error:
            raise error.at(op) from None
        for result, tensor in zip(op.results, tensors, strict=True):
            is_stored = op not in self.inlined and not is_small(result)
            self.define(result, self.store(result, tensor) if is_stored else tensor)

    def shapes_of(self, op: Op) -> list[Shape]:
        sizes = self.g.sizes
        found = cast(Any, op.definition).native_shape(self.g, *sizes.operands, **op.attrs)
        shapes: list[Shape] = []
        for result, shape in zip(op.results, [found] if len(op.results) == 1 else found or ()):
            pairs = zip(shape, tensor_type(result).shape, strict=True)
            shapes.append(tuple(x if n == DYNAMIC else sizes.equal(n, x) for x, n in pairs))
        given = [Counter(sizes.canonical(x.shape)) for x in sizes.operands]
        for shape in (shapes := list(map(sizes.canonical, shapes))):
            if not any(Counter(size for size in shape if size != 1) <= known for known in given):
                sizes.require_within_limit(shape)
        return shapes

    def array_kernel(self, op: Op) -> None:
        types, operands = list(map(tensor_type, op.results)), map(self.tensor, op.operands)
        for result, found in zip(
            op.results, call_kernel(self.g, self.kernel_of(op), types, *operands)
        ):
            self.define(result, found if is_small(result) else self.store(result, found))
        self.fn.flush()

    def store(self, value: SSAValue, tensor: Tensor) -> Memory:
        self.g.copy(memory := self.buffers.sized(value, tensor.shape), tensor)
        return memory

    def move(
        self,
        sources: Sequence[SSAValue],
        targets: Sequence[SSAValue],
        sizes: Sequence[_CarriedSizes],
    ) -> None:
        """A parallel move of each source into its target's buffer."""
        tensors = list(map(self.tensor, sources))
        for carried, tensor in zip(sizes, tensors):
            carried.set(tensor.shape)
        pairs = [
            (x, target) for x, target in zip(tensors, targets) if not self.buffers.holds(target, x)
        ]
        overwritten = {self.buffers.buffer_of(target) for _, target in pairs}
        staged = [x if overwritten.isdisjoint(x.buffers) else self.g.stored(x) for x, _ in pairs]
        for source, (_, target) in zip(staged, pairs):
            self.store(target, source)

    def arrive(self, targets: Sequence[SSAValue], sizes: Sequence[_CarriedSizes]) -> None:
        """Define the targets of moves, where control flow has joined."""
        for target, carried in zip(targets, sizes):
            self.define(target, self.buffers.sized(target, carried.get(), is_filled=True))

    def condition(self, cond: SSAValue, op: Op) -> str:
        tensor = self.tensor(cond)
        self.fn.op, error = op, partial(cast(Any, op.definition).disagreement, op)
        if not tensor_type(cond).is_static:
            self.g.require(as_vector(self.fn, tensor.size) > 0, error)
        first = tensor.load([0] * tensor.ndim)
        if tensor.size != 1:
            self.g.each(tensor.shape, lambda i: self.g.m.require(tensor.load(i) == first, error))
        return first.name

    def pack_invariants(self, loop: Op) -> None:
        for op in walk([loop]):
            for position, x in enumerate(op.operands if op.definition is pd_op.matmul else ()):
                if x in self.tensors:
                    a, b = (estimated(tensor_type(operand).shape) for operand in op.operands)
                    pack_invariant(self.g, a, b, position, self.tensor(x))

    def loop(self, op: Op) -> None:
        loop, sizes = LoopLike(op), [_CarriedSizes(self.fn, x) for x in op.results]

        def move_and_test(values: Sequence[SSAValue], cond: SSAValue) -> str:
            """Read the condition last if possible: that flushes, and the moves should fuse."""
            early = None if is_small(cond) else self.condition(cond, op)
            self.move(values, loop.body.args, sizes)
            return early or self.condition(cond, op)

        def iteration() -> str:
            with self.scope():
                self.arrive(loop.body.args, sizes)
                self.block(loop.body)
                return move_and_test(loop.nexts, loop.next_condition)

        packed, enter = dict(self.g.packed), move_and_test(loop.starts, loop.condition)
        self.pack_invariants(op)
        self.fn.repeat(enter, iteration)
        self.g.packed = packed
        self.arrive(op.results, sizes)

    def branch(self, op: Op) -> None:
        sizes = [_CarriedSizes(self.fn, x) for x in op.results]

        def side(block: Block) -> None:
            with self.scope():
                self.block(block)
                self.move(terminator(block).operands, op.results, sizes)

        yes, no = op.blocks
        cond = self.condition(IfLike(op).condition, op)
        self.fn.branch(cond, lambda: side(yes), lambda: side(no))
        self.arrive(op.results, sizes)

    def stack_create(self, op: Op) -> None:
        self.stacks[op] = Stack(self.g, op, self.entry_arrays)

    def push(self, op: Op) -> None:
        stack = self.stacks[cf.stack_of(op)]
        entry = self.reserved[op] if op in self.reserved else stack.entries.push()
        stack.fill(entry, list(map(self.tensor, op.operands[1:])))

    def pop(self, op: Op) -> None:
        entries = self.stacks[cf.stack_of(op)].pop(lambda: cf.tuple_pop.underflow(op))
        for result, entry in zip(op.results, entries):
            pairs = zip(entry.shape, tensor_type(result).shape)  # it may know more than its stack
            entry = entry.with_sizes(tuple(size if n == DYNAMIC else n for size, n in pairs))
            self.define(result, self.store(result, entry) if self.buffers.owns(result) else entry)

    def stack_size(self, op: Op) -> None:
        size, kind = self.stacks[cf.stack_of(op)].entries.size.get(), tensor_type(op.results[0])
        answer: Vector = size > 0 if kind.dtype == BOOL else size
        self.define(op.results[0], self.g.formula(kind, lambda index: answer))


def _is_worth_a_call(op: Op) -> bool:
    return op.definition.prefers_kernel(op) and tensor_type(op.operands[0]).size >= _MIN_FOR_CALL


def _is_only_stack_op_here(op: Op) -> bool:
    """Whether `op` is a push on a stack from outside its block, and its only use there."""
    if op.definition is not cf.tuple_push or (stack := cf.stack_of(op)).parent is op.parent:
        return False
    others = (user for handle in stack.results for user in users(handle) if user is not op)
    return not any(
        outer.parent is op.parent for user in others for outer in (user, *ancestors(user))
    )
