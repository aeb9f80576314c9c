"""A program: one block of ops, with regions nested inside them."""

from __future__ import annotations

from collections.abc import Iterator

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue

from pir.core.errors import Error
from pir.core.operation import Op, erase, ops_of, walk
from pir.core.printer import format_program
from pir.core.value import suggest_name
from pir.core.verifier import verify_ops


class Program:
    """Ops are added with `with pir.Builder(program.block):`; `print(program)` shows them."""

    def __init__(self, module: ModuleOp | None = None) -> None:
        self.module = module or ModuleOp([])

    @property
    def block(self) -> Block:
        return self.module.body.block

    def walk(self) -> Iterator[Op]:
        """Every op, each before those in its regions."""
        return walk(self.block)

    def verify(self) -> None:
        """Raise `pir.Error` at the first op that breaks a rule of the IR."""
        verify_ops(ops_of(self.block))

    def clone(self) -> Program:
        copies: dict[SSAValue, SSAValue] = {}
        module = self.module.clone(copies, clone_name_hints=False)
        for original, copy in copies.items():
            suggest_name(copy, original.name_hint)
        return Program(module)

    def take(self, other: Program) -> None:
        """Drop this program's ops and move those of `other` in, for a pass that builds anew."""
        for op in reversed(ops_of(self.block)):
            erase(op)
        for op in ops_of(other.block):
            self.block.add_op(other.block.detach_op(op))

    def text(self, *, locations: bool = False) -> str:
        """MLIR text that `pir.parse` reads back, with the line that made each op on request."""
        return format_program(self.block, locations=locations)

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return format_program(self.block, resources=False)


def as_program(program: object) -> Program:
    if not isinstance(program, Program):
        raise Error(
            f"expected a Program, not {type(program).__name__}",
            hint="for a function, use pir.jit or pir.trace",
        )
    return program
