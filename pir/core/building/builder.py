"""Where new ops go: the innermost open builder of this thread."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, Self, cast

from xdsl.dialects.builtin import LocationAttr, ModuleOp
from xdsl.ir import Block, SSAValue

from pir.core.building.notebook_cells import open_for_cell
from pir.core.diagnostics.errors import Error
from pir.core.diagnostics.location import derivative_location, describe
from pir.core.diagnostics.tracebacks import public, shorten
from pir.core.ir.traits import Trait
from pir.core.operation import (
    Op,
    ancestors,
    block_of,
    comes_before,
    defining_op,
    parent_of,
    producer,
)

if TYPE_CHECKING:
    from pir.core.building.value import Value
    from pir.core.definition import OpDef


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.builders: list[Builder] = []
        # While the compiler builds ops, the location that they inherit.
        self.origin: LocationAttr | None = None
        # The ops built in the innermost transaction.
        self.journal: list[Op] | None = None
        # For each change to an older op, how to undo it, and what to do once it is sure to stay.
        self.changes: list[tuple[Callable[[], None], Callable[[], None] | None]] = []
        # While `jit` traces, what turns a closed-over array into a hidden input.
        self.as_input: Callable[[Any], Value] | None = None
        # The places of the functions under `jit` that have added their ops to this program.
        self.places: set[Any] = set()
        # The keys and positions that lead to the leaf which `tree_map` is visiting.
        self.tree_path: tuple[Any, ...] = ()
        # Whether ops may compute what is then thrown away. A check for NaN would see that.
        self.may_speculate = True
        # While a program is lowered, which composites are expanded as they are built.
        self.should_expand: Callable[[OpDef, Sequence[Value]], bool] | None = None


state = _ThreadState()


def is_for_gpu() -> bool:
    """Whether the function that is being traced is known to run on one."""
    return any(place.kind == "cuda" for place in state.places)


class Builder:
    """Inside `with Builder(block):`, ops are added to `block`, at first to its end.

    In a notebook cell, a `with` that fails adds nothing, and running the cell again replaces what
    it and the cells after it built.
    """

    @public
    def __init__(self, block: Block) -> None:
        self.set_insertion_point_to_end(block)

    @classmethod
    def before(cls, op: Op) -> Builder:
        builder = cls(cast(Block, op.parent))
        builder._next = op
        return builder

    @classmethod
    def after(cls, op: Op) -> Builder:
        builder = cls(cast(Block, op.parent))
        builder.set_insertion_point_after(op)
        return builder

    def __enter__(self) -> Self:
        if not state.builders:
            self._undo = open_for_cell(self.block, sys._getframe(1))
        state.builders.append(self)
        return self

    def __exit__(self, kind: object = None, error: BaseException | None = None, *_: object) -> None:
        state.builders.pop()
        if error is not None and not state.builders:
            shorten(error)
            if self._undo is not None:
                self._undo.restore()

    def __repr__(self) -> str:
        parent = parent_of(self.block)
        defined_in = f"{parent.name} at {describe(parent.location)}" if parent else "a program"
        return f"<Builder in {defined_in}>"

    def set_insertion_point_to_end(self, block: Block) -> None:
        """Add ops at the end of `block`, ahead of its `cf.yield` if it has one."""
        if not isinstance(block, Block):
            raise Error(
                f"a builder needs a block, not {type(block).__name__}",
                hint="pass program.block, loop.body, branch.then_block or branch.else_block",
            )
        self.block = block
        self._next: Op | None = None

    def set_insertion_point_to_start(self, block: Block) -> None:
        self.set_insertion_point_to_end(block)
        self._next = cast(Op | None, block.first_op)

    def set_insertion_point_before(self, op: Any) -> None:
        """`op` is an op, one of its results, or what `while_` or `if_` returned."""
        anchor = op if isinstance(op, Op) else getattr(op, "op", None)
        if not isinstance(anchor, Op) or anchor.parent is None:
            raise Error(f"{op!r} is not an op in a program")
        self.block, self._next = anchor.parent, anchor

    def set_insertion_point_after(self, op: Any) -> None:
        self.set_insertion_point_before(op)
        self._next = cast(Op | None, cast(Op, self._next).next_op)

    @property
    def next_op(self) -> Op | None:
        """The op that new ones go in front of."""
        last = cast(Op | None, self.block.last_op)
        if self._next is None and last is not None and last.has(Trait.TERMINATOR):
            return last
        return self._next

    @property
    def latest_op(self) -> Op | None:
        """The op that new ones go behind."""
        following = self.next_op
        return cast(Op | None, following.prev_op if following else self.block.last_op)

    def insert(self, op: Op) -> None:
        following = self.next_op
        if following is None:
            self.block.add_op(op)
        elif following.parent is self.block:
            self.block.insert_op_before(op, following)
        else:
            raise Error("the op at the insertion point was removed", hint="set a new one")
        low = cast(Op, op.prev_op).rank if op.prev_op else -1.0
        # A small step leaves room for the ops that will follow at this point.
        op.rank = low + ((following.rank - low) / 1024 if following else 1)
        if state.journal is not None:
            state.journal.append(op)

    def outermost(self) -> Builder:
        """A builder for the top level, just ahead of the loop or branch that this one is in."""
        parent = parent_of(self.block)
        return Builder.before([parent, *ancestors(parent)][-1]) if parent else self

    def sees(self, value: SSAValue) -> bool:
        """Whether `value` belongs to this block or to one around it."""
        block: Block | None = self.block
        while block is not None and block is not block_of(value):
            block = parent.parent if (parent := parent_of(block)) else None
        return block is not None

    def require_visible(self, value: SSAValue) -> None:
        """Refuse a value that is not defined on every path to the insertion point."""
        defined_in, source = block_of(value), producer(value)
        block: Block | None = self.block
        following = self.next_op
        while block is not None and block is not defined_in:
            following = parent_of(block)
            block = following.parent if following else None
        if block is None:
            raise _out_of_scope(value, self.block)
        if source and following and (source is following or not comes_before(source, following)):
            raise Error(
                f"an operand is used before it is defined, by {source.name} at "
                f"{describe(source.location)}",
                hint="inside a loop, read loop.args; otherwise move the insertion point down",
            )


def _out_of_scope(value: SSAValue, here: Block) -> Error:
    defined_in, source = block_of(value), defining_op(value)
    origin = f"it comes from {source.name} at {describe(source.location)}" if source else ""
    if defined_in is not None and defined_in.get_toplevel_object() is here.get_toplevel_object():
        return Error(
            "an operand belongs to a loop body or branch that this op is outside of",
            origin,
            hint="return the value from that region, and use the result of the loop or branch",
        )
    if not all(x and isinstance(x.get_toplevel_object(), ModuleOp) for x in (defined_in, here)):
        return Error(
            "an operand, or the region being built, is no longer part of a program",
            origin,
            hint="a pass removed it, its cell failed, or an earlier cell ran again; make it anew",
        )
    return Error(
        "an operand belongs to another program, or to a trace that has ended",
        origin,
        hint="make the value again in this program, or pass it in as an argument",
    )


def is_building() -> bool:
    return bool(state.builders)


def current_builder() -> Builder:
    if not state.builders:
        raise Error(
            "no builder is open",
            hint="build inside `with pir.Builder(program.block):` or in a function under pir.jit; "
            "a traced value cannot be used once its trace has ended",
        )
    return state.builders[-1]


@contextmanager
def fresh_state(**settings: Any) -> Iterator[None]:
    """Build another program, untouched by whatever this thread is in the middle of."""
    outer = dict(vars(state))
    vars(state).update(vars(_ThreadState()), **settings)
    try:
        yield
    finally:
        vars(state).update(outer)


def derived_from(op: Op, *, is_derivative: bool = False) -> AbstractContextManager[None]:
    """Ops built inside are the compiler's: they take the location of `op` and skip scope checks."""
    return derived_at(derivative_location(op.name, op.location) if is_derivative else op.location)


@contextmanager
def derived_at(origin: LocationAttr) -> Iterator[None]:
    outer, state.origin = state.origin, origin
    try:
        yield
    finally:
        state.origin = outer
