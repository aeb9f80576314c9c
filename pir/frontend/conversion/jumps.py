"""Lowers `break`, `continue` and `return` to flags, so that every block runs to its end.

for v in x:                      __break__ = False
    if v < 0: break      ->      for v in x:            # stops once __break__ is set
    total += v                       if v < 0: __break__ = True
                                     else: total += v
"""

from __future__ import annotations

import ast
from collections.abc import Iterable
from itertools import count
from typing import Any, NamedTuple

from pir.frontend.conversion.syntax import (
    SCOPES,
    Block,
    blocks_of,
    contains,
    expression,
    statements,
)

RESULT, _RETURNED = "__result__", "__returned__"
_LOOPS = (ast.For, ast.While)


class _Flags(NamedTuple):
    """The flags that end a loop and that skip the rest of its body. They may be one."""

    stop: str
    skip: str


def _jumps(block: Iterable[ast.AST], kinds: Any) -> bool:
    """Whether it has such a `break` or `continue`, other than those of its own loops."""
    for node in block:
        inner = [node.orelse] if isinstance(node, _LOOPS) else blocks_of(node)
        if isinstance(node, kinds):
            return True
        if not isinstance(node, SCOPES) and any(_jumps(each, kinds) for each in inner):
            return True
    return False


def _may_jump(block: Block) -> bool:
    return contains(block, ast.Return) or _jumps(block, ast.Break | ast.Continue)


def _falls_through(block: Block) -> bool:
    for node in block:
        match node:
            case ast.Return() | ast.Break() | ast.Continue() | ast.Raise():
                return False
            case ast.If() if not (_falls_through(node.body) or _falls_through(node.orelse)):
                return False
            case ast.While(ast.Constant(test)) if test and not _jumps(node.body, ast.Break):
                return False
            case ast.For() | ast.While() if not _jumps(node.body, ast.Break):
                if not _falls_through(node.orelse):
                    return False
    return True


class _Lowering:
    def __init__(self) -> None:
        self._loops: list[_Flags] = []
        self._numbers = count()

    def block(self, block: Block) -> Block:
        lowered: Block = []
        for position, node in enumerate(block):
            rest, may_jump = block[position + 1 :], _may_jump([node])
            if not _falls_through([node]):
                rest = []
            elif may_jump and isinstance(node, ast.If):
                # If only one arm goes on, the rest joins it, and no flag needs testing.
                arms = [arm for arm in (node.body, node.orelse) if _falls_through(arm)]
                if len(arms) == 1:
                    arms[0] += rest
                    rest = []
            lowered += self._statement(node)
            if may_jump or not rest:
                return [*lowered, *self._unless_jumped(rest)]
        return lowered

    def _unless_jumped(self, block: Block) -> Any:
        return self._unless(self._loops[-1].skip if self._loops else _RETURNED, block)

    def _unless(self, flag: str, block: Block) -> Any:
        if not block:
            return []
        # In there the flag is known, which spares a loop from testing it.
        known = f"{flag} = False; " * _may_jump(block)
        return statements(f"if not {flag}: {known}BODY", block[0], BODY=self.block(block))

    def _set(self, flags: Iterable[str], at: ast.AST) -> Any:
        return statements(" = ".join([*dict.fromkeys(flags), "True"]), at)

    def _statement(self, node: ast.stmt) -> Any:
        match node:
            case ast.Return(value):
                flags = [_RETURNED, *(flag for loop in self._loops for flag in loop)]
                result = statements(f"{RESULT} = VALUE", node, VALUE=value or ast.Constant(None))
                return result + self._set(flags, node)
            case ast.Break():
                return self._set(self._loops[-1], node)
            case ast.Continue():
                return self._set([self._loops[-1].skip], node)
            case ast.For() | ast.While():
                return self._loop(node)
            case ast.Try() if _may_jump(node.body):
                orelse, node.orelse = node.orelse, []
                self._inside(node)
                node.orelse = self._unless_jumped(orelse)
            case _ if not isinstance(node, SCOPES):
                self._inside(node)
        return [node]

    def _inside(self, node: ast.stmt) -> None:
        for block in blocks_of(node):
            block[:] = self.block(block)

    def _loop(self, node: Any) -> Block:
        number, before = next(self._numbers), []
        stop = _RETURNED if contains(node.body, ast.Return) else ""
        if _jumps(node.body, ast.Break):
            stop = f"__break_{number}__"
            before = statements(f"{stop} = False", node)
        skip, reset = stop, []
        if _jumps(node.body, ast.Continue):
            skip = f"__continue_{number}__"
            reset = statements(f"{skip} = False", node)
        self._loops.append(_Flags(stop, skip))
        node.body = reset + self.block(node.body)
        self._loops.pop()
        node.stop = stop
        if stop and isinstance(node, ast.While):
            node.test = expression(f"not {stop} and TEST", node, TEST=node.test)
        orelse, node.orelse = node.orelse, []
        return [*before, node, *(self._unless(stop, orelse) if stop else self.block(orelse))]


def lower_jumps(function: ast.FunctionDef) -> None:
    """Each `for` gets the name of the flag that ends it as its `stop`, which may be empty."""
    body, last = function.body, function.body[-1]
    if isinstance(last, ast.Return) and not contains(body[:-1], ast.Return):
        function.body = [*_Lowering().block(body[:-1]), last]
        return
    body = _Lowering().block(body + statements("return", last))
    start = statements(f"{_RETURNED} = False; {RESULT} = __pir__.NO_RESULT", function)
    function.body = [*start, *body, *statements(f"return {RESULT}", last)]
