"""Desugars comprehensions and simple `match` statements into loops and `if`s.

y = [f(v) for v in x]    ->    def __comprehension__(__items__):
                                   __found__ = []
                                   for v in __items__: __found__.append(f(v))
                                   return __found__
                               y = __comprehension__(x)
"""

from __future__ import annotations

import ast
from collections.abc import Set
from itertools import count
from typing import Any

from pir.frontend.conversion.syntax import Block, expression, statements

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
# A list serves them as a generator would.
_CONSUMERS = ("sum", "min", "max", "list", "tuple", "sorted")

# What comes before the loops, inside them, and after them.
_FORMS = {
    "ListComp": ("__found__ = []", "__found__.append(ITEM)", "return __found__"),
    "SetComp": ("__found__ = {*()}", "__found__.add(ITEM)", "return __found__"),
    "DictComp": ("__found__ = {}", "__key__ = KEY; __found__[__key__] = ITEM", "return __found__"),
    "GeneratorExp": ("", "yield ITEM", ""),
    "any": ("", "if ITEM: return (True,)", "return (False,)"),
    "all": ("", "if not ITEM: return (False,)", "return (True,)"),
}


class Desugarer(ast.NodeTransformer):
    def __init__(self, shadowed: Set[str]) -> None:
        self._numbers, self._shadowed = count(), shadowed
        self._hoisted: Block = []

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.ClassDef | ast.AsyncFunctionDef):
            return node
        if not isinstance(node, ast.stmt):
            return super().visit(node)
        outer, self._hoisted = self._hoisted, []
        visited = [super().visit(node)]
        visited[:0], self._hoisted = self._hoisted, outer
        return visited

    def _hoist(self, function: ast.FunctionDef) -> Any:
        function.name = f"__function_{next(self._numbers)}__"
        hoisted = self.visit(function)
        self._hoisted += hoisted
        return expression(function.name, function)

    def visit_Lambda(self, node: ast.Lambda) -> Any:
        if not any(isinstance(inner, _COMPREHENSIONS) for inner in ast.walk(node)):
            return node
        return self._hoist(as_function(node))

    def visit_Call(self, node: ast.Call) -> Any:
        match node:
            case ast.Call(ast.Name(name), [ast.GeneratorExp() as items, *_]):
                if name in (*_CONSUMERS, "any", "all") and name not in self._shadowed:
                    node.args[0] = self._desugar(items, name if name in _FORMS else "ListComp")
        return self.generic_visit(node)

    def visit_Match(self, node: ast.Match) -> Any:
        """One that only compares its subject with values becomes a chain of `if`s."""
        subject = f"__subject_{next(self._numbers)}__"
        tests = [_test(case.pattern, subject) for case in node.cases]
        if None in tests:
            return self.generic_visit(node)
        chain: Block = []
        for case, test in zip(node.cases[::-1], tests[::-1]):
            test = expression("A and B", test, A=test, B=case.guard) if case.guard else test
            chain = [ast.copy_location(ast.If(test, case.body, chain), case.pattern)]
        start = statements(f"{subject} = VALUE", node.subject, VALUE=node.subject)
        return self.generic_visit(statements("if True: BODY", node, BODY=start + chain)[0])

    def _desugar(self, node: Any, form: str | None = None) -> Any:
        before, step, after = _FORMS[form or type(node).__name__]
        item = node.value if isinstance(node, ast.DictComp) else node.elt
        body = statements(step, node, ITEM=item, KEY=getattr(node, "key", None))
        source, node.generators[0].iter = node.generators[0].iter, expression("__items__", node)
        for clause in reversed(node.generators):
            for test in reversed(clause.ifs):
                body = statements("if TEST: BODY", node, TEST=test, BODY=body)
            parts = {"TARGET": clause.target, "ITEMS": clause.iter, "BODY": body}
            body = statements("for TARGET in ITEMS: BODY", node, **parts)
            body[0].is_comprehension = True
        # `:=` binds in the function around the comprehension.
        leaked = {x.target.id for x in ast.walk(body[0]) if isinstance(x, ast.NamedExpr)}
        self._hoisted += statements("\n".join(f"{name}: object" for name in leaked), node)
        before = "".join(f"nonlocal {name}\n" for name in leaked) + before
        body = [*statements(before, node), *body, *statements(after, node)]
        function = self._hoist(statements("def f(__items__): BODY", node, BODY=body)[0])
        call = expression("FUNCTION(ITEMS)", node, FUNCTION=function, ITEMS=self.visit(source))
        call.is_loop = "yield" not in step
        return call

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = _desugar


def _test(pattern: ast.pattern, subject: str) -> Any:
    match pattern:
        case ast.MatchValue(value):
            return expression(f"{subject} == VALUE", pattern, VALUE=value)
        case ast.MatchAs(None, None):
            return expression("True", pattern)
        case ast.MatchOr(patterns):
            tests = [_test(each, subject) for each in patterns]
            return (
                None if None in tests else ast.copy_location(ast.BoolOp(ast.Or(), tests), pattern)
            )
    return None


def as_function(node: ast.Lambda) -> ast.FunctionDef:
    function: ast.FunctionDef = statements("def f(): return RESULT", node, RESULT=node.body)[0]
    function.args = node.args
    return function
