"""Making syntax trees from templates, and asking which names a piece of one reads and binds."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import Any

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
Block = list[ast.stmt]


class _Fill(ast.NodeTransformer):
    def __init__(self, parts: dict[str, Any]) -> None:
        self._parts = parts

    def visit_Name(self, node: ast.Name) -> Any:
        return self._parts.get(node.id, node)

    def visit_Expr(self, node: ast.Expr) -> Any:
        part = self._parts.get(getattr(node.value, "id", ""))
        return (part or ast.Pass()) if isinstance(part, list) else self.generic_visit(node)


def statements(template: str, at: Any, **parts: Any) -> Any:
    """`template` at the line of `at`, with each name in `parts` replaced by its node or nodes."""
    tree = ast.parse(template)
    for node in ast.walk(tree):
        ast.copy_location(node, at)
        if getattr(node, "end_lineno", 0) != getattr(node, "lineno", 0):
            # A call that spans several lines would be blamed on the last.
            vars(node).update(end_lineno=at.lineno, end_col_offset=at.col_offset)
    return _Fill(parts).visit(tree).body


def expression(template: str, at: Any, **parts: Any) -> Any:
    return statements(f"({template}),", at, **parts)[0].value.elts[0]


def walk_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Like `ast.walk`, but it does not enter nested functions and classes."""
    for node in nodes:
        yield node
        if not isinstance(node, SCOPES):
            yield from walk_scope(ast.iter_child_nodes(node))


def contains(nodes: Iterable[ast.AST], kinds: Any) -> bool:
    return any(isinstance(node, kinds) for node in walk_scope(nodes))


def names_read(nodes: Iterable[ast.AST]) -> set[str]:
    """Also those in nested scopes, whichever variable they mean there."""
    found = set()
    for node in (inner for outer in nodes for inner in ast.walk(outer)):
        match node:
            case ast.Name(name, ast.Load() | ast.Del()) | ast.AugAssign(ast.Name(name)):
                found.add(name)
            case ast.Nonlocal(names):
                found.update(names)
    return found


def names_bound(nodes: Iterable[ast.AST]) -> set[str]:
    found: set[str | None] = set()
    for node in walk_scope(nodes):
        match node:
            case ast.Name(name, ast.Store() | ast.Del()):
                found.add(name)
            case ast.alias(name, alias):
                found.add(alias or name.partition(".")[0])
            case ast.MatchMapping():
                found.add(node.rest)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                found.add(node.name)
            case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar():
                found.add(node.name)
    return set(filter(None, found))


def blocks_of(node: ast.AST) -> Iterator[Block]:
    """The lists of statements directly inside a compound statement."""
    for holder in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
        for field in ("body", "orelse", "finalbody"):
            if block := getattr(holder, field, None):
                yield block
