"""The end of a region, and the stacks that carry forward values to a backward pass."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, cast

from xdsl.ir import Attribute, SSAValue

from pir.core.building.builder import current_builder
from pir.core.building.operands import as_tensor
from pir.core.building.value import Tensor, Value, handles
from pir.core.definition import Attrs, OpDef, unpack
from pir.core.diagnostics.errors import Error
from pir.core.diagnostics.location import describe
from pir.core.ir.traits import Trait
from pir.core.ir.types import BOOL, INT64, HandleType, TensorType
from pir.core.ir.xdsl_adapter import MAX_NESTING
from pir.core.operation import Op, ancestors, parent_of, producer, users
from pir.core.support.graphs import Flow

STACK, INLET, OUTLET = (HandleType(f"cf.{name}") for name in ("stack", "inlet", "outlet"))


def _values(values: Any) -> list[Value]:
    return [as_tensor(value) for value in unpack(values)]


def _listed(types: Iterable[Attribute]) -> str:
    return f"({', '.join(map(str, types))})"


class RegionOp(OpDef):
    """An op whose regions each end in `cf.yield`."""

    def check_yield(self, op: Op, values: Sequence[SSAValue]) -> None:
        """Raise `Error` unless a region of `op` may yield `values`."""
        raise NotImplementedError

    def check_placement(self, op: Op) -> None:
        if len(list(ancestors(op))) >= MAX_NESTING:
            raise Error(f"loops and branches are nested past the limit of {MAX_NESTING}")
        self.verify(op)


class Yield(OpDef):
    """End a region with its values: for a loop body, the next condition and then the state."""

    traits = {Trait.TERMINATOR}

    def __call__(self, values: Sequence[Tensor] = ()) -> None:
        following = current_builder().next_op
        if following is not None:
            problem = "already has one" if following.definition is self else "goes on below it"
            raise Error(f"it must be the last op of its block, which {problem}")
        self.verify(self.create(_values(values), (), {}))

    def infer(self, *values: TensorType) -> None:
        return None

    def verify(self, op: Op) -> None:
        parent = parent_of(op.parent)
        if parent is None:
            raise Error("it can only end a loop body or a branch", hint="for results, use fetch")
        super().verify(op)
        try:
            cast(RegionOp, parent.definition).check_yield(parent, op.operands)
        except Error as error:
            error.op_name = parent.name
            raise


class Slot(NamedTuple):
    """One position in the tuples on a stack. Data flows through it from pushes to pops."""

    stack: Op
    position: int


class StackCreate(OpDef):
    """An empty stack of tuples, with the inlet that pushes to it and the outlet that pops.

    `tape=True` promises that no pop finds it empty, so that pops which nothing needs can go. A
    gradient's tape is also `mirrored`: it is popped by regions that mirror those that pushed it.
    """

    result_names = ("stack", "inlet", "outlet")
    has_effect = True
    version = 2

    def __call__(self, *, tape: bool = False, mirrored: bool = False) -> Tensor:
        promises = {"tape": tape or mirrored, "mirrored": mirrored}
        return self.build(**{name: True for name, is_made in promises.items() if is_made})

    def infer(self, *, tape: bool = False, mirrored: bool = False) -> tuple[HandleType, ...]:
        return STACK, INLET, OUTLET

    def verify(self, op: Op) -> None:
        has_attrs = op.attrs not in ({}, {"tape": True}, {"tape": True, "mirrored": True})
        if op.operands or has_attrs or op.result_types != self.infer():
            most = "{tape = true, mirrored = true}"
            raise Error(f"it takes at most {most}, and gives {_listed(self.infer())}")

    def migrate(self, attrs: Attrs, version: int) -> Attrs:
        return attrs  # version 1 had no `mirrored`


class StackOp(OpDef):
    """An op whose first operand is a result of `cf.stack_create`."""

    has_effect = True
    handle = STACK

    def check_handle(self, handle: Any) -> None:
        if handle != self.handle:
            raise Error(
                f"its first operand must be a {self.handle}, not {handle}",
                hint="stack, inlet, outlet = cf.stack_create()",
            )

    def result_types(self, types: Sequence[Attribute], attrs: Attrs) -> Sequence[Attribute]:
        self.check_handle(types[0])
        if not all(isinstance(value, TensorType) for value in types[1:]):
            raise Error(f"only tensors can go on a stack, not {_listed(types[1:])}")
        return unpack(self.infer(*types))


class TuplePush(StackOp):
    """Put `values` on a stack as one tuple."""

    handle = INLET

    def __call__(self, inlet: Value, values: Sequence[Tensor]) -> None:
        operands = _values([inlet, *unpack(values)])
        self.verify(self.create(operands, self.result_types([x.type for x in operands], {}), {}))

    def infer(self, inlet: HandleType, *values: TensorType) -> None:
        return None

    def verify(self, op: Op) -> None:
        super().verify(op)
        for pop in pops(stack_of(op)):
            _check_match(op, pop)

    def flows(self, op: Op) -> Iterable[Flow]:
        return [([x], [Slot(stack_of(op), k)]) for k, x in enumerate(op.operands[1:])]


class TuplePop(StackOp):
    """Take the latest tuple off a stack. `types` is needed only ahead of the first push."""

    handle = OUTLET

    def __call__(self, outlet: Value, types: Sequence[TensorType] | None = None) -> tuple[Any, ...]:
        self.check_handle(getattr(outlet, "type", outlet))
        if types is None:
            types = entry_types(cast(Op, outlet.op))
        op = self.create([outlet], types, {})
        self.verify(op)
        return tuple(handles(op.results))

    def verify(self, op: Op) -> None:
        if len(op.operands) != 1 or not all(isinstance(t, TensorType) for t in op.result_types):
            raise Error("it takes one outlet and gives tensors")
        self.check_handle(op.operands[0].type)
        for push in pushes(stack_of(op)):
            _check_match(push, op)

    def flows(self, op: Op) -> Iterable[Flow]:
        return [([Slot(stack_of(op), k)], [result]) for k, result in enumerate(op.results)]

    def can_raise(self, op: Op) -> bool:
        return "tape" not in stack_of(op).attributes

    def underflow(self, op: Op) -> Error:
        hint = "pop once for each push, or test cf.has_elements(stack) first"
        return Error("the stack is empty", hint=hint).at(op)


class HasElements(StackOp):
    """Whether a stack holds any tuple."""

    def infer(self, stack: HandleType) -> TensorType:
        return TensorType((1,), BOOL)


class StackSize(StackOp):
    """How many tuples a stack holds."""

    def infer(self, stack: HandleType) -> TensorType:
        return TensorType((), INT64)


def is_stack_op(definition: OpDef) -> bool:
    """Whether such an op makes a stack or works on one."""
    return isinstance(definition, StackCreate | StackOp)


def stack_of(op: Op) -> Op:
    """The `stack_create` that a stack op works on. Handles never pass through other ops."""
    return cast(Op, producer(op.operands[0]))


def owner_of(op: Op) -> Op:
    """The loop, branch or stack that `op` passes values to or from. For any other, `op` itself."""
    if isinstance(op.definition, StackOp):
        return stack_of(op)
    return next(ancestors(op)) if op.has(Trait.TERMINATOR) else op


def pushes(stack: Op) -> list[Op]:
    return users(stack.results[1])


def pops(stack: Op) -> list[Op]:
    return users(stack.results[2])


def is_mirrored(stack: Op) -> bool:
    """If so, pops in one block from such stacks all belong to the same forward iteration."""
    return "mirrored" in stack.attributes and len(pushes(stack)) == 1 and len(pops(stack)) <= 1


def entry_types(stack: Op) -> list[TensorType]:
    """The narrowest types that hold every tuple that is pushed on `stack`."""
    if not pushes(stack):
        raise Error(
            "nothing is pushed on this stack, so it is empty",
            hint="build the cf.tuple_push first, or give the types: cf.tuple_pop(outlet, types)",
        )
    return joined_types([push.operands[1:] for push in pushes(stack)])


def joined_types(tuples: Sequence[Sequence[SSAValue]]) -> list[TensorType]:
    first, *others = ([x.type for x in handles(values)] for values in tuples)
    for other in others:
        first = [mine.join(theirs) or mine for mine, theirs in zip(first, other)]
    return first


def _check_match(push: Op, pop: Op) -> None:
    pushed, popped = handles(push.operands[1:]), handles(pop.results)
    if len(pushed) != len(popped) or not all(
        b.type.accepts(a.type) for a, b in zip(pushed, popped)
    ):
        raise Error(
            "a pop does not match a push on the same stack",
            f"pushed {_listed(x.type for x in pushed)} at {describe(push.location)}",
            f"popped {_listed(pop.result_types)} at {describe(pop.location)}",
            hint="use one stack for each kind of tuple",
        )


yield_ = Yield("cf.yield")
stack_create = StackCreate("cf.stack_create")
tuple_push = TuplePush("cf.tuple_push")
tuple_pop = TuplePop("cf.tuple_pop")
has_elements = HasElements("cf.has_elements")
stack_size = StackSize("cf.stack_size")
