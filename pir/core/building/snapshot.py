"""Undoing changes to a program. Unlike a clone, this keeps handles and builders valid."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import ModuleOp

from pir.core.ir.xdsl_adapter import copy_fields, linked_nodes
from pir.core.operation import walk
from pir.core.support.gc_pause import gc_paused

if TYPE_CHECKING:
    from pir.core.program import Program


class Snapshot:
    """A program as it is now, finished or not."""

    @gc_paused()
    def __init__(self, module: ModuleOp) -> None:
        self._module = module
        nodes = (node for op in (module, *walk(module.body.block)) for node in linked_nodes(op))
        self._saved = [(node, type(node), copy_fields(vars(node))) for node in nodes]

    def restore(self) -> None:
        for op in list(walk(self._module.body.block)):
            op.parent = None  # so that a newer op gives up its name, and cannot be built on
        for node, kind, fields in self._saved:
            node.__class__ = kind
            handle = vars(node).get("handle")  # one made meanwhile stays the value's only handle
            vars(node).clear()
            vars(node).update(copy_fields(fields) | ({} if handle is None else {"handle": handle}))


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
