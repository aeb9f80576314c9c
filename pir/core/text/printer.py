"""Programs as MLIR text, an op a line. docs/ir.md describes the syntax."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import starmap
from typing import TYPE_CHECKING

from xdsl.ir import Block, BlockArgument, SSAValue

from pir.core.diagnostics.location import differentiated_op, source_of
from pir.core.ir.attributes import format_literal, quote
from pir.core.ir.types import Array
from pir.core.ir.xdsl_adapter import ops_of

if TYPE_CHECKING:
    from pir.core.operation import Op

_ALIGNMENT = "40000000"  # MLIR starts a blob with its alignment, as a little-endian uint32


class Printer:
    """Gives the lines of ops, and names their values as it meets them."""

    def __init__(self, locations: bool = False) -> None:
        self.locations = locations
        self.names: dict[SSAValue, str] = {}
        self.taken: set[str] = set()
        self.counts: Counter[str] = Counter()
        self.resources: dict[str, Array] = {}

    def name(self, value: SSAValue) -> str:
        if value not in self.names:
            hint = value.name_hint
            stem = f"{hint}_" if hint else "arg" if isinstance(value, BlockArgument) else ""
            name = hint
            while name is None or name in self.taken:
                name = f"{stem}{self.counts[stem] + bool(hint)}"
                self.counts[stem] += 1
            self.taken.add(name)
            self.names[value] = f"%{name}"
        return self.names[value]

    def name_all(self, values: Iterable[SSAValue]) -> str:
        return ", ".join(map(self.name, values))

    def name_resource(self, array: Array) -> str:
        self.resources[name := f"blob{len(self.resources)}"] = array
        return name

    def attribute(self, name: str, value: object) -> str:
        key = name if name.isascii() else quote(name)
        return f"{key} = {format_literal(value, self.name_resource)}"

    def op(self, op: Op, indent: str) -> Iterator[str]:
        line = f"{self.name_all(op.results)} = " if op.results else ""
        line = f"{indent}{line}{op.name}({self.name_all(op.operands)})"
        if op.attributes:
            attrs = starmap(self.attribute, op.attrs.items())
            line += f"{' attributes' if op.regions else ''} {{{', '.join(attrs)}}}"
        if op.results:
            line += f" : {', '.join(map(str, op.result_types))}"
        for position, block in enumerate(op.blocks):
            yield line + (" else {" if position else " {")
            yield from self.block(block, indent)
            line = indent + "}"
        if self.locations and (at := source_of(op.location)):
            place = f"{quote(at.filename.data)}:{at.line.data}:{at.column.data}"
            forward = differentiated_op(op.location)
            line += f" loc({quote(forward)}({place}))" if forward else f" loc({place})"
        yield line

    def block(self, block: Block, indent: str) -> Iterator[str]:
        if block.args:
            args = ", ".join(f"{self.name(arg)}: {arg.type}" for arg in block.args)
            yield f"{indent}^bb0({args}):"
        for op in ops_of(block):
            yield from self.op(op, indent + "  ")


def format_op(op: Op) -> str:
    return "\n".join(Printer().op(op, ""))


def text_and_resources(block: Block, *, locations: bool = False) -> tuple[str, dict[str, Array]]:
    """The text of a program, and apart from it the large arrays that it names."""
    printer = Printer(locations)
    return "\n".join(["builtin.module {", *printer.block(block, ""), "}"]), printer.resources


def printed_names(block: Block) -> dict[SSAValue, str]:
    """What each value is called in the text of a program."""
    printer = Printer()
    list(printer.block(block, ""))
    return printer.names


def format_program(block: Block, *, locations: bool = False, resources: bool = True) -> str:
    text, arrays = text_and_resources(block, locations=locations)
    if not (resources and arrays):
        return text
    blobs = ",\n".join(
        f'  {name}: "0x{_ALIGNMENT}{array.tobytes().hex().upper()}"'
        for name, array in arrays.items()
    )
    return "\n".join([text, "{-# dialect_resources: {builtin: {", blobs, "}} #-}"])
