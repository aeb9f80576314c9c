"""Undoing a failed rewrite. Unlike a clone, this keeps the user's handles and builders valid."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

from pir.core.operation import ops_of
from pir.core.program import Program


@contextmanager
def restored_on_failure(program: Program) -> Iterator[None]:
    """If an exception ends the block, the valid `program` is put back just as it was."""
    saved = [(node, _fields(node)) for node in _nodes(program)]
    try:
        yield
    except BaseException:
        for op in ops_of(program.block):
            op.parent = None  # so that a new feed or fetch gives up its name
        for node, (kind, fields) in saved:
            node.__class__ = kind
            handle = vars(node).get("handle")  # one made meanwhile stays the value's only handle
            vars(node).clear()
            vars(node).update(fields, **({} if handle is None else {"handle": handle}))
        program.verify()  # and the old ones claim theirs again
        raise


def _nodes(program: Program) -> Iterator[Any]:
    """xDSL links these to each other through their fields, and keeps no structure elsewhere."""
    yield program
    for op in (program.module, *program.walk()):
        yield from (op, *op.results, *op._operand_uses)
        for region in op.regions:
            yield from (region, region.block, *region.block.args)


def _fields(node: Any) -> tuple[type, dict[str, Any]]:
    fields = dict(vars(node))
    if "attributes" in fields:
        fields["attributes"] = copy(fields["attributes"])
    return type(node), fields
