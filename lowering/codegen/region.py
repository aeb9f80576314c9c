"""Emits the body of a `pd_kernel.jit_kernel`, op by op."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from xdsl.ir import Block, BlockArgument, SSAValue

from pir.core.definition import unpack
from pir.core.errors import Error
from pir.core.operation import (
    Op,
    ancestors,
    block_of,
    comes_before,
    ops_of,
    producer,
    reachable,
    terminator,
    users,
    walk,
)
from pir.core.types import BOOL, Array, tensor_type
from pir.dialects import cf, pd_op
from pir.lowering.buffers import BufferPlan, Tenants
from pir.lowering.codegen.arena import ALIGNMENT, Buffer
from pir.lowering.codegen.emitter import Emitter, is_awaited
from pir.lowering.codegen.function import Function
from pir.lowering.codegen.lanes import Lanes
from pir.lowering.codegen.layouts import laid_out
from pir.lowering.codegen.matmul import pack_ahead
from pir.lowering.codegen.stacks import ARENA_FIELD, LEAST_SHARED_FIELD, Stack
from pir.lowering.codegen.tensors import Memory, Registers, Tensor, row_major
from pir.lowering.fusion import inlined_ops, is_small
from pir.lowering.liveness import Liveness
from pir.lowering.speculation import Guess, guess_for

_MOST_STACK_BYTES = 1 << 14  # an arena this small is part of the function's frame


@dataclass
class NativeCode:
    """A region as LLVM IR. `%arrays` points to the inputs, the outputs and then the workspace."""

    llvm: str
    arena_bytes: int
    entry_bytes: list[int]  # of a tuple on each stack
    errors: list[tuple[Op, Callable[[int], Error | None]]]
    constants: list[Array]
    shareable: set[int]  # the work in each loop that threads may share
    may_guess_wrong: bool

    @property
    def needs_workspace(self) -> bool:
        return bool(self.arena_bytes or any(self.entry_bytes) or self.shareable)


class WrongGuessError(Error):
    """A result is NaN, so code that took a `Guess` may have gone wrong."""


def generate(
    body: Block, vector_bytes: int, vector_registers: int, guesses: bool = False
) -> NativeCode:
    guess = guess_for(body) if guesses else Guess()
    return _Region(body, Function(vector_bytes, vector_registers), guess).emit()


class _Region:
    def __init__(self, body: Block, fn: Function, guess: Guess) -> None:
        self.body, self.fn, self.guess = body, fn, guess
        self.g = Emitter(fn, lambda position: self.home(cast(Op, fn.op).results[position]))
        self.inlined = inlined_ops(body)
        self.read_in_place = {
            op for op in walk(body) if op.definition is cf.tuple_pop and _outlives_pushes(op)
        }
        self.liveness = Liveness(body, self.inlined.__contains__)
        self.plan = BufferPlan(body, self.liveness, self.owns)
        self.reserved: dict[Op, list[Memory]] = {}
        self.homes: dict[Tenants, Memory] = {}
        self.tensors: dict[SSAValue, Tensor] = {}
        self.stacks: dict[Op, Stack] = {}
        self.rules = {
            pd_op.while_: self.loop,
            pd_op.if_: self.branch,
            cf.stack_create: self.stack_create,
            cf.tuple_push: self.push,
            cf.tuple_pop: self.pop,
            cf.has_elements: self.stack_size,
            cf.stack_size: self.stack_size,
        }

    def owns(self, value: SSAValue) -> bool:
        is_borrowed = value.owner is self.body or producer(value) in self.read_in_place
        return not is_small(value) and not is_borrowed

    def home(self, value: SSAValue) -> Memory:
        """The memory that `value` is computed into."""
        tenants, kind = self.plan.tenants(value), tensor_type(value)
        if tenants not in self.homes:
            home = self.g.scratch(kind.shape, kind.dtype)
            is_free = all(map(_takes_any_layout, tenants.values))
            self.homes[tenants] = laid_out(home) if is_free else home
        return self.homes[tenants]

    def define(self, value: SSAValue, tensor: Tensor) -> None:
        if is_small(value) and is_awaited(tensor):  # it waits in memory, with what it depends on
            is_home = self.homes.get(self.plan.tenants(value)) is tensor
            self.tensors[value] = tensor if is_home else self.g.stored(tensor)
        else:
            self.tensors[value] = Registers(tensor) if is_small(value) else tensor

    def emit(self) -> NativeCode:
        fn, results = self.fn, list(terminator(self.body).operands)
        arrays = []
        for position, value in enumerate((*self.body.args, *results)):
            kind = tensor_type(value)
            arrays.append(Memory(fn, kind.shape, kind.dtype, Buffer(self.array_pointer(position))))
        outputs = arrays[len(self.body.args) :]
        for arg, array in zip(self.body.args, arrays):
            self.define(arg, self.rearranged(arg, array))
        for result, output in zip(results, outputs):
            tenants = self.plan.tenants(result)
            is_looped = any(isinstance(x, BlockArgument) for x in tenants.values)
            if self.owns(result) and (not is_looped or laid_out(output).is_same_as(output)):
                self.homes.setdefault(tenants, output)
        self.block(self.body)
        for result, output in zip(results, outputs):
            self.g.copy(output, self.tensors[result])
        self.check_guess([outputs[results.index(x)] for x in self.guess.witnesses])
        fn.settle()
        return self.finish(workspace_position=len(arrays))

    def check_guess(self, witnesses: Sequence[Tensor]) -> None:
        flags = [self.g.scratch((), x.dtype) for x in witnesses]
        for flag, x in zip(flags, witnesses):
            self.g.reduce(flag, x, range(x.ndim), lambda m, a, b: m.maximum(a, b), 0)
        for found in (flag.load(()) for flag in flags):
            self.fn.raise_if((found != found).name, lambda number: WrongGuessError("met NaN"))

    def rearranged(self, arg: SSAValue, array: Memory) -> Memory:
        """An input in the layout that suits vectors, if it is read often enough to pay for that."""
        readers = (op for x in reachable([arg], _views_of) for op in users(x))
        is_reread = any(
            (op.definition is pd_op.matmul and array.ndim > 2)
            or (op.definition.is_elementwise and _rereads(op, array.size))
            for op in readers
        )
        if is_small(arg) or not is_reread or laid_out(array).is_same_as(array):
            return array
        self.g.copy(copy := laid_out(self.g.scratch(array.shape, array.dtype)), array)
        return copy

    def array_pointer(self, position: int, name: str | None = None) -> str:
        field, pointer = self.fn.name(), name or self.fn.name()
        self.fn.prologue += [
            f"%{field} = getelementptr ptr, ptr %arrays, i64 {position}",
            f"%{pointer} = load ptr, ptr %{field}",
        ]
        return f"%{pointer}"

    def finish(self, workspace_position: int) -> NativeCode:
        fn, (arena_bytes, pointers) = self.fn, self.g.arena.lay_out()
        self.array_pointer(workspace_position, "workspace")
        if arena_bytes <= _MOST_STACK_BYTES:
            fn.prologue.append(f"%arena = alloca [{arena_bytes} x i8], align {ALIGNMENT}")
            arena_bytes = 0
        else:
            self.read_field(ARENA_FIELD, "arena", "ptr")
        self.read_field(LEAST_SHARED_FIELD, "least_shared", "i64")
        fn.prologue += pointers
        entry_bytes = [stack.entry_bytes for stack in self.stacks.values()]
        return NativeCode(
            fn.text(),
            arena_bytes,
            entry_bytes,
            fn.errors,
            self.g.constants,
            fn.shareable,
            bool(self.guess.witnesses),
        )

    def read_field(self, field: int, name: str, kind: str) -> None:
        self.fn.prologue += [
            f"%{name}.field = getelementptr i64, ptr %workspace, i64 {field}",
            f"%{name} = load {kind}, ptr %{name}.field",
        ]

    def block(self, block: Block) -> None:
        ops = ops_of(block)[:-1]
        for op in filter(_is_only_stack_op_here, ops):
            self.reserve_entry(op)
        dying: defaultdict[Op | None, list[SSAValue]] = defaultdict(list)
        for op in ops:
            self.fn.op = op
            self.fn.may_end_chapter()
            self.rules.get(op.definition, self.ordinary)(op)
            for result in (x for x in op.results if self.is_temporary(x)):
                dying[self.liveness.last_reader(result) or op].append(result)
            for value in dying.pop(op, ()):
                self.home(value).buffer.is_dead = self.home(value).buffer.nbytes > 0

    def is_temporary(self, value: SSAValue) -> bool:
        """Whether `value` is computed into memory that it shares with no other."""
        op = producer(value)
        if op is None or op.definition in self.rules or op in self.inlined or is_small(value):
            return False
        return len(self.plan.tenants(value).values) == 1

    def reserve_entry(self, push: Op) -> None:
        """With room on the stack from the start of a block, values are computed into it."""
        self.reserved[push] = entry = self.stacks[cf.stack_of(push)].push()
        for value, room in zip(push.operands[1:], entry):
            fits = _takes_any_layout(value) or room.strides == row_major(room.shape)
            if fits and block_of(value) is push.parent and self.is_temporary(value):
                self.homes.setdefault(self.plan.tenants(value), room)

    def ordinary(self, op: Op) -> None:
        definition = pd_op.multiply if op in self.guess.products else op.definition
        assert definition.native is not None
        kind = op.results[0].type if len(op.results) == 1 else op.result_types
        operands = [self.tensors[x] for x in op.operands]
        try:
            tensors = unpack(definition.native(self.g, kind, *operands, **op.attrs))
        except Error as error:
            raise error.at(op) from None
        for result, tensor in zip(op.results, tensors, strict=True):
            if op not in self.inlined and not is_small(result):
                self.g.copy(home := self.home(result), tensor)
                tensor = home
            self.define(result, tensor)

    def move(self, sources: Sequence[SSAValue], targets: Sequence[SSAValue]) -> None:
        """Put each source in its target's home, as if all at once."""
        pairs = [
            (self.tensors[source], self.home(target)) for source, target in zip(sources, targets)
        ]
        pairs = [(source, home) for source, home in pairs if not home.is_same_as(source)]
        overwritten = {home.buffer for _, home in pairs}
        staged = [x if overwritten.isdisjoint(x.buffers) else self.g.stored(x) for x, _ in pairs]
        for source, (_, home) in zip(staged, pairs):
            self.g.copy(home, source)

    def truth(self, cond: SSAValue, op: Op) -> str:
        tensor = self.tensors[cond]
        first = tensor.load([0] * tensor.ndim)
        if tensor.size > 1:
            self.fn.op, error = op, cast(Any, op.definition).disagreement
            self.g.each(
                tensor.shape, lambda i: self.g.m.require(tensor.load(i) == first, lambda: error(op))
            )
        return first.name

    def move_and_test(self, values: Sequence[SSAValue], cond: SSAValue, loop: Op) -> str:
        """The test comes last if it can, so that the moves fuse with the work that it waits for."""
        early = None if is_small(cond) else self.truth(cond, loop)
        self.move(values, loop.blocks[0].args)
        return early or self.truth(cond, loop)

    def pack_invariants(self, loop: Op) -> None:
        for op in walk([loop]):
            for position, x in enumerate(op.operands if op.definition is pd_op.matmul else ()):
                if x in self.tensors:
                    a, b = (tensor_type(operand).shape for operand in op.operands)
                    pack_ahead(self.g, a, b, position, self.tensors[x])

    def loop(self, op: Op) -> None:
        (body,) = op.blocks
        cond, *starts = op.operands
        again, *nexts = terminator(body).operands

        def trip() -> str:
            for arg in body.args:
                self.define(arg, self.home(arg))
            self.block(body)
            return self.move_and_test(nexts, again, op)

        packed, enter = dict(self.g.packed), self.move_and_test(starts, cond, op)
        self.pack_invariants(op)
        self.fn.repeat(enter, trip)
        self.g.packed = packed
        for result in op.results:
            self.define(result, self.home(result))

    def branch(self, op: Op) -> None:
        def side(block: Block) -> None:
            self.block(block)
            self.move(terminator(block).operands, op.results)

        yes, no = op.blocks
        self.fn.branch(self.truth(op.operands[0], op), lambda: side(yes), lambda: side(no))
        for result in op.results:
            self.define(result, self.home(result))

    def stack_create(self, op: Op) -> None:
        tuples = [push.operands[1:] for push in cf.pushes(op)] + [
            pop.results for pop in cf.pops(op)
        ]
        self.stacks[op] = Stack(self.fn, len(self.stacks), cf.joined_types(tuples or [()]))

    def push(self, op: Op) -> None:
        entry = self.reserved[op] if op in self.reserved else self.stacks[cf.stack_of(op)].push()
        for room, value in zip(entry, op.operands[1:]):
            self.g.copy(room, self.tensors[value])

    def pop(self, op: Op) -> None:
        entries = self.stacks[cf.stack_of(op)].pop(lambda: cf.tuple_pop.underflow(op))
        for result, entry in zip(op.results, entries):
            if self.owns(result):
                self.g.copy(home := self.home(result), entry)
                entry = home
            self.define(result, entry)

    def stack_size(self, op: Op) -> None:
        size, kind = self.stacks[cf.stack_of(op)].size.get(), tensor_type(op.results[0])
        answer: Lanes = size > 0 if kind.dtype == BOOL else size
        self.define(op.results[0], self.g.formula(kind, lambda index: answer))


def _takes_any_layout(value: SSAValue) -> bool:
    op = producer(value)
    if op is None or op.regions or op.definition is cf.tuple_pop:
        return True
    return op.definition.is_fusable or op.definition.fills_any_layout


def _views_of(value: SSAValue) -> list[SSAValue]:
    return [op.results[0] for op in users(value) if op.definition.is_view]


def _rereads(op: Op, size: int) -> bool:
    is_in_loop = any(outer.definition.is_loop for outer in ancestors(op))
    return is_in_loop or tensor_type(op.results[0]).size >= 4 * size


def _outlives_pushes(pop: Op) -> bool:
    """Whether every push on the stack is over before `pop` first runs."""
    stack = cf.stack_of(pop)

    def outermost(op: Op) -> Op:
        return next(outer for outer in (op, *ancestors(op)) if outer.parent is stack.parent)

    return all(
        outermost(push) is not outermost(pop) and comes_before(outermost(push), outermost(pop))
        for push in cf.pushes(stack)
    )


def _is_only_stack_op_here(op: Op) -> bool:
    """Whether `op` is a push on a stack from outside its block, and its only use there."""
    if op.definition is not cf.tuple_push or (stack := cf.stack_of(op)).parent is op.parent:
        return False
    others = (user for handle in stack.results for user in users(handle) if user is not op)
    return not any(
        outer.parent is op.parent for user in others for outer in (user, *ancestors(user))
    )
