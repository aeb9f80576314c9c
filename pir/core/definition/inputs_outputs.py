"""The two families of ops through which named values enter and leave a program."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from xdsl.ir import Block

from pir.core.building.builder import current_builder
from pir.core.building.value import Tensor
from pir.core.definition.op_def import OpDef
from pir.core.diagnostics.errors import Error
from pir.core.diagnostics.location import describe
from pir.core.ir.types import TensorType
from pir.core.operation import Op, ops_of, parent_of, suggest_name

# Saves a scan of the whole block for each new name.
_named: WeakKeyDictionary[Block, WeakValueDictionary[tuple[str, str], Op]] = WeakKeyDictionary()


class Boundary(OpDef):
    """An op at the top level with a `name` that no other op of its kind has."""

    has_effect = True

    def verify(self, op: Op) -> None:
        super().verify(op)
        self.check_placement(op)

    def check_placement(self, op: Op) -> None:
        name, block = op.attrs["name"], op.parent
        if not isinstance(name, str):
            raise Error(f"its name must be a string, not {name!r}")
        if block is None or parent_of(block):
            raise Error(
                "it cannot stand inside a loop or branch",
                hint="return the value from the region, and use the result of the loop or branch",
            )
        if block not in _named:
            peers = (peer for peer in ops_of(block)[::-1] if isinstance(peer.definition, Boundary))
            _named[block] = WeakValueDictionary(
                {(peer.name, peer.attrs.get("name", "")): peer for peer in peers if peer is not op}
            )
        first = _named[block].get((op.name, name))
        if first is not None and first is not op and first.parent is block:
            raise Error(f"the name {name!r} is already taken, at {describe(first.location)}")
        _named[block][op.name, name] = op


class Input(Boundary):
    """Goes to the top level wherever it is built, since it has one value for a whole run."""

    def build(self, /, *operands: Tensor, **attrs: Any) -> Tensor:
        with current_builder().outermost():
            value = super().build(*operands, **attrs)
        suggest_name(value.ssa, attrs["name"])
        return value


class Output(Boundary):
    def __call__(self, value: Tensor, name: str) -> None:
        self.build(value, name=name)

    def infer(self, value: TensorType, *, name: str) -> None:
        return None


def inputs_of(block: Block) -> list[Op]:
    return [op for op in ops_of(block) if isinstance(op.definition, Input)]


def outputs_of(block: Block) -> list[Op]:
    return [op for op in ops_of(block) if isinstance(op.definition, Output)]
