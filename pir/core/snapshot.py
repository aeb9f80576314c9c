"""Undoing changes to a program. Unlike a clone, this keeps handles and builders valid."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import TYPE_CHECKING, Any

from xdsl.dialects.builtin import ModuleOp

from pir.core.collector import collector_paused
from pir.core.operation import walk

if TYPE_CHECKING:
    from pir.core.program import Program


class Snapshot:
    """A program as it is now, finished or not."""

    @collector_paused()
    def __init__(self, module: ModuleOp) -> None:
        self._module = module
        self._saved = [(node, type(node), _fields(vars(node))) for node in _nodes(module)]

    def restore(self) -> None:
        for op in list(walk(self._module.body.block)):
            op.parent = None  # so that a newer op gives up its name, and cannot be built on
        for node, kind, fields in self._saved:
            node.__class__ = kind
            handle = vars(node).get("handle")  # one made meanwhile stays the value's only handle
            vars(node).clear()
            vars(node).update(_fields(fields), **({} if handle is None else {"handle": handle}))


@contextmanager
def restored_on_failure(program: Program) -> Iterator[None]:
    """If an exception ends the block, the valid `program` is put back just as it was."""
    snapshot = Snapshot(module := program.module)
    try:
        yield
    except BaseException:
        program.module = module
        snapshot.restore()
        program.verify()  # so that its feeds and fetches claim their names again
        raise


def _nodes(module: ModuleOp) -> Iterator[Any]:
    """xDSL links these to each other through their fields, and keeps no structure elsewhere."""
    for op in (module, *walk(module.body.block)):
        yield from (op, *op.results, *op._operand_uses)
        for region in op.regions:
            yield from (region, region.block, *region.block.args)


def _fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Two fields of an op are changed in place, and all others are only ever replaced."""
    fields = dict(fields)
    for name in ("attributes", "_edited"):
        if name in fields:
            fields[name] = copy(fields[name])
    return fields
