"""Live variable analysis, so that a loop or branch yields only what may be read later."""

from __future__ import annotations

import ast
from collections.abc import Set

from pir.frontend.conversion.syntax import (
    SCOPES,
    Block,
    blocks_of,
    names_bound,
    names_read,
    walk_scope,
)


def live_at_merges(body: Block) -> dict[ast.AST, Set[str]]:
    """The names that are live after each `if`, and at the head of each loop. Jumps are lowered."""
    found: dict[ast.AST, Set[str]] = {}

    def live_before(block: Block, live: Set[str], always: Set[str]) -> Set[str]:
        for node in reversed(block):
            match node:
                case ast.If(test, first, second):
                    found[node] = live | always
                    live = live_before(first, live, always) | live_before(second, live, always)
                    live |= names_read([test])
                case ast.For() | ast.While():
                    header = node.iter if isinstance(node, ast.For) else node.test
                    targets = [node.target] if isinstance(node, ast.For) else []
                    carried = live_before(node.body, set(), always) - names_bound(targets)
                    live = live | carried | names_read([header, *targets]) | {vars(node)["stop"]}
                    found[node] = live | always
                    live_before(node.body, live, always)
                case ast.Assign(targets):
                    live = (live - names_bound(targets)) | names_read([node])
                case _ if not isinstance(node, SCOPES):
                    live = live | names_read([node])
                    for inner in blocks_of(node):  # an exception may leave it at any point
                        live_before(inner, live, always | live)
                case _:
                    live = live | names_read([node])
        return live

    live_before(body, set(), captured_names(body))
    return found


def captured_names(body: Block) -> set[str]:
    """What nested functions may read, whenever they are called."""
    found = set()
    for scope in walk_scope(body):
        if isinstance(scope, ast.FunctionDef):
            shared = (
                x for node in ast.walk(scope) if type(node) is ast.Nonlocal for x in node.names
            )
            found |= names_read(scope.body) - (names_bound(scope.body) - set(shared))
        elif isinstance(scope, SCOPES):
            found |= names_read([scope])
    return found
