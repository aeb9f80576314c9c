"""Value numbering: which values are equal, also where one of them has come over a tape."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from xdsl.ir import SSAValue

from pir.core.operation import Op, producer
from pir.dialects import cf
from pir.transforms.cse import expression_of


class Numbering:
    """Ops are numbered on demand. Passing `ops` in program order keeps the recursion shallow."""

    def __init__(self, ops: Iterable[Op] = ()) -> None:
        self._originals: dict[SSAValue, SSAValue] = {}
        self._first: dict[Hashable, Op] = {}
        self._noted: set[Op] = set()
        for op in ops:
            self.note(op)

    def note(self, op: Op) -> None:
        self._noted.add(op)
        if op.definition is cf.tuple_pop and cf.is_mirrored(stack := cf.stack_of(op)):
            pushed = cf.pushes(stack)[0].operands[1:]
            self._originals.update(zip(op.results, map(self.original, pushed)))
        elif expression := expression_of(op, map(self.original, op.operands)):
            self._originals.update(zip(op.results, self._first.setdefault(expression, op).results))

    def original(self, value: SSAValue) -> SSAValue:
        """The first one that equals `value`. It need not be visible from there."""
        if (op := producer(value)) is not None and op not in self._noted:
            self.note(op)
        return self._originals.get(value, value)
