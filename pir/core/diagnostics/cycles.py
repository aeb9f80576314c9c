"""Telling a container that holds itself from one that is only deep, after a `RecursionError`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from pir.core.diagnostics.errors import Error


def refuse_cycles(root: Any, items_of: Callable[[Any], Iterable[Any]]) -> None:
    path: dict[int, None] = {}
    pending = [(root, 0)]
    while pending:
        node, depth = pending.pop()
        while len(path) > depth:
            path.popitem()
        if id(node) in path:
            raise Error(
                f"a {type(node).__name__} holds itself, so it is no tree of arrays",
                hint="leave out the reference back to it",
            ) from None
        path[id(node)] = None
        pending += [(item, depth + 1) for item in items_of(node)]
