"""A program: one block of ops, with regions nested inside them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue

from pir.core.building.value import Value
from pir.core.diagnostics.errors import Error
from pir.core.diagnostics.tracebacks import public
from pir.core.ir.types import Array
from pir.core.operation import Op, clone, erase, ops_of, suggest_name, walk
from pir.core.support.gc_pause import gc_paused
from pir.core.support.rich_display import Displayed
from pir.core.text.parser import parse_unverified
from pir.core.text.printer import format_program, text_and_resources
from pir.core.verifier import verify_ops


class Program(Displayed):
    """Ops are added with `with pir.Builder(program.block):`; `print(program)` shows them."""

    def __init__(self, module: ModuleOp | None = None) -> None:
        self.module = module or ModuleOp([])
        #: For a lowered program, the value that stands for each one of the original.
        self.counterparts: Mapping[SSAValue, SSAValue] = {}

    @property
    def block(self) -> Block:
        return self.module.body.block

    @property
    def feeds(self) -> dict[str, Value]:
        """The value of each `pd_op.data`, by name."""
        return self._named("pd_op.data")

    @property
    def parameters(self) -> dict[str, Value]:
        """The value of each `builtin.parameter`, by name."""
        return self._named("builtin.parameter")

    @property
    def fetches(self) -> dict[str, Value]:
        """The value that each `pd_op.fetch` returns, by name."""
        return self._named("pd_op.fetch")

    def _named(self, kind: str) -> dict[str, Value]:
        ops = (op for op in ops_of(self.block) if op.name == kind)
        return {op.attrs["name"]: Value.of((op.results or op.operands)[0]) for op in ops}

    def walk(self) -> Iterator[Op]:
        """Every op, each before those in its regions."""
        return walk(self.block)

    @public
    def verify(self) -> None:
        """Raise `pir.Error` at the first op that breaks a rule of the IR."""
        verify_ops(ops_of(self.block))

    @gc_paused()
    def clone(self) -> Program:
        copies: dict[SSAValue, SSAValue] = {}
        module = ModuleOp([clone(op, copies) for op in ops_of(self.block)])
        for original, copy in copies.items():
            suggest_name(copy, original.name_hint)
        return Program(module)

    def take(self, other: Program) -> None:
        """Drop this program's ops and move those of `other` in, for a pass that builds anew."""
        for op in reversed(ops_of(self.block)):
            erase(op)
        for op in ops_of(other.block):
            self.block.add_op(other.block.detach_op(op))
        self.counterparts = other.counterparts

    def text(self, *, locations: bool = False) -> str:
        """MLIR text that `pir.parse` reads back, with the line that made each op on request."""
        return format_program(self.block, locations=locations)

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return format_program(self.block, resources=False)

    # Python's own ways to copy follow the links from op to op, and soon run out of stack.

    def __deepcopy__(self, memo: object) -> Program:
        return self.clone()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, text_and_resources(self.block, locations=True)


def as_program(program: object) -> Program:
    if not isinstance(program, Program):
        raise Error(
            f"expected a Program, not {type(program).__name__}",
            hint="for a function, use pir.jit or pir.trace",
        )
    return program


def _unpickled(text: str, arrays: dict[str, Array]) -> Program:
    return Program(parse_unverified(text, "<pickle>", lambda name, kind: arrays[name]))
