"""Analysis for SSA construction: Paddle's in-place ops overwrite values, which pir's cannot."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from pir.core.building.value import Value
from pir.core.ir.types import DType
from pir.formats.paddle.document import Block, Node
from pir.formats.paddle.rules import rule_for

_LIST_READS = ("pd_op.array_length", "pd_op.array_read", "pd_op.slice_array_dense")


def _written(node: Node) -> list[int]:
    found = rule_for(node.name)
    return [] if found is None or found.writes is None else node.operands[found.writes :][:1]


class Variables:
    """An operand that is overwritten and the result that overwrites it are one variable."""

    def __init__(self, block: Block) -> None:
        self._same: dict[int, int] = {}
        self._users: defaultdict[int, list[Node]] = defaultdict(list)
        self._declared: dict[int, Any] = {}
        self._combined: dict[int, list[int]] = {}
        for node in block.walk():
            self._declared |= node.results
            for inner in node.blocks:
                self._declared |= inner.args
            for operand in node.operands:
                self._users[operand].append(node)
            if node.name == "builtin.combine":
                self._combined |= dict.fromkeys(node.results, node.operands)
            self._same.update(zip(node.results, map(self.of, _written(node))))

    def of(self, value: int) -> int:
        return self._same.get(value, value)

    def is_read(self, value: int) -> bool:
        return bool(self._users[value])

    def misdeclared(self, operand: int, built: Any) -> set[DType]:
        """The dtypes that Paddle declares for this tensor or list, where `built` has others."""
        pairs = zip(self._combined[operand], built) if operand in self._combined else []
        return {
            kind.dtype
            for value, x in pairs or [(operand, built)]
            if (kind := self._declared.get(value))
            and isinstance(x, Value)
            and x.dtype != kind.dtype
        }

    def written_in(self, node: Node) -> list[int]:
        inside = (inner for block in node.blocks for inner in block.walk())
        return list(dict.fromkeys(self.of(x) for inner in inside for x in _written(inner)))

    def may_only_grow(self, variable: int, loop: Node) -> bool:
        """Whether this is a list that `loop` writes only unconditionally, and never passes on."""
        (body,) = loop.blocks
        uses = (node for node in body.walk() if variable in map(self.of, node.operands))
        unconditional = set(body.nodes)
        return all(
            node.name in _LIST_READS
            or (node.name == "pd_op.array_write_" and node in unconditional)
            for node in uses
        )

    def item_type(self, array: int) -> Any:
        """The declared type of something that is written to a list, wherever that is passed."""
        pending, seen = [array], {array}
        while pending:
            value = pending.pop()
            for node in self._users[value]:
                if node.name == "pd_op.array_write_":
                    return self._declared[node.operands[1]]
                passed = [x for block in node.blocks for x in block.args]
                if node.name == "pd_op.while":
                    position = node.operands.index(value) - 1
                    found = {passed[position], list(node.results)[position]} - seen
                    pending += found
                    seen |= found
        return None
