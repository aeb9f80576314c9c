"""Which values are equal, also where one of them has come over a gradient's tape."""

from __future__ import annotations

from collections.abc import Hashable

from xdsl.ir import Block, SSAValue

from pir.core.operation import Op, walk
from pir.dialects import cf
from pir.transforms.cse import expression_of


class Numbering:
    def __init__(self, block: Block) -> None:
        self._originals: dict[SSAValue, SSAValue] = {}
        first: dict[Hashable, Op] = {}
        for op in walk(block):
            if op.definition is cf.tuple_pop and cf.is_mirrored(stack := cf.stack_of(op)):
                pushed = cf.pushes(stack)[0].operands[1:]
                self._originals.update(zip(op.results, map(self.original, pushed)))
            elif expression := expression_of(op, map(self.original, op.operands)):
                self._originals.update(zip(op.results, first.setdefault(expression, op).results))

    def original(self, value: SSAValue) -> SSAValue:
        """The first one in the program that equals `value`. It need not be visible from there."""
        return self._originals.get(value, value)
