"""Rewrites one function so that each read, write, call and control statement asks the runtime.

    if x[i] > limit:        def __block_0__(): nonlocal y; y = __pir__.local(x, "x")
        y = x         ->    def __block_1__(): nonlocal y
                            __pir__.if_(__pir__.operate("gt", ...), __block_0__, __block_1__, ...)

The runtime reaches a variable through the closure of a function that names it.
"""

from __future__ import annotations

import ast
from itertools import count
from typing import Any

from pir.frontend.conversion.jumps import lower_jumps
from pir.frontend.conversion.liveness import live_at_merges
from pir.frontend.conversion.syntax import (
    Block,
    contains,
    expression,
    names_bound,
    statements,
    walk_scope,
)

RUNTIME = "__pir__"
#: The name of a parameter that marks a function as a part of the one around it.
BLOCK = "__block__"

# The names of Python's operators in the module `operator`.
_OPERATORS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift",
    ast.RShift: "rshift", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.USub: "neg",
    ast.UAdd: "pos", ast.Invert: "invert", ast.Not: "not", ast.Lt: "lt", ast.LtE: "le",
    ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne", ast.Is: "is", ast.IsNot: "is not",
    ast.In: "in", ast.NotIn: "not in",
}  # fmt: skip
_SEQUENCE_MAKERS = ("range", "enumerate", "zip", "reversed", "count")


def _parameters(arguments: ast.arguments) -> list[str]:
    every = [*arguments.posonlyargs, *arguments.args, arguments.vararg, *arguments.kwonlyargs]
    return [x.arg for x in (*every, arguments.kwarg) if x]


def _call(name: str, at: ast.AST, *arguments: Any) -> ast.Call:
    call: ast.Call = expression(f"{RUNTIME}.{name}()", at)
    call.args = [x if isinstance(x, ast.expr) else ast.Constant(x) for x in arguments]
    return call


def _thunk(node: ast.expr) -> Any:
    return expression(f"lambda {BLOCK}=None: VALUE", node, VALUE=node)


def _naming(names: Any, at: ast.AST) -> Any:
    return expression(f"lambda: [{', '.join(sorted(names))}]", at)


class _Expressions(ast.NodeTransformer):
    def __init__(self, function: ast.FunctionDef | ast.Lambda, local: set[str]) -> None:
        self._parameters = _parameters(function.args)
        self._locals = {*self._parameters, *local}

    def visit_Name(self, node: ast.Name) -> Any:
        if node.id == RUNTIME or not isinstance(node.ctx, ast.Load):
            return node
        if node.id in self._locals:
            return _call("local", node, node, node.id)
        return _call("variable", node, _thunk(node))

    def visit_Attribute(self, node: ast.Attribute | ast.Subscript) -> Any:
        self.generic_visit(node)
        if getattr(node.value, "id", None) != RUNTIME:
            node.value = _call("access", node, node.value)
        return node

    visit_Subscript = visit_Attribute

    def visit_Call(self, node: ast.Call) -> Any:
        name = getattr(node.func, "id", None)
        if name == "super" and not node.args and self._parameters:
            return expression(f"super(__class__, {self._parameters[0]})", node)
        if vars(node).get("is_loop"):
            node.args = [self.iterable(node.args[0])]
            return node
        self.generic_visit(node)
        node.func = _call("callee", node, node.func)
        for keyword in node.keywords:
            if keyword.arg is None:
                keyword.value = _call("contents", node, keyword.value)
        return self._message(node) if name == "print" else node

    def _message(self, node: ast.expr) -> Any:
        """In here, traced values may be formatted."""
        return node if _suspends(node) else _call("message", node, _thunk(node))

    def iterable(self, node: ast.expr) -> Any:
        """In the header of a loop, `range`, `zip` and their like may give a traced sequence."""
        match node:
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name)) if name in _SEQUENCE_MAKERS:
                node.args = list(map(self.iterable, node.args))
                node.keywords = list(map(self.visit, node.keywords))
                node.func = _call("sequence_maker", node, self.visit(node.func))
                return node
        return self.visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        operands = self.visit(node.left), self.visit(node.right)
        return _call("operate", node, _OPERATORS[type(node.op)], *operands)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        visit = self.test if isinstance(node.op, ast.Not) else self.visit
        return _call("operate", node, _OPERATORS[type(node.op)], visit(node.operand))

    def visit_Compare(self, node: ast.Compare) -> Any:
        if _suspends(node):
            return self.generic_visit(node)
        names = tuple(_OPERATORS[type(op)] for op in node.ops)
        first, *others = map(self.visit, [node.left, *node.comparators])
        if len(names) == 1:
            return _call("operate", node, names[0], first, *others)
        return _call("compare", node, names, first, *map(_thunk, others))

    def visit_BoolOp(self, node: ast.BoolOp, visit: Any = None) -> Any:
        if _suspends(node):
            return self.generic_visit(node)
        *others, result = map(visit or self.visit, node.values)
        name = "and_" if isinstance(node.op, ast.And) else "or_"
        for operand in reversed(others):
            result = _call(name, node, operand, _thunk(result))
        return result

    def test(self, node: ast.expr) -> Any:
        """An expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp):
            return self.visit_BoolOp(node, self.test)
        return _call("truth", node, self.visit(node))

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if _suspends(node):
            return self.generic_visit(node)
        arms = (_thunk(self.visit(arm)) for arm in (node.body, node.orelse))
        return _call("choose", node, self.test(node.test), *arms)

    def visit_List(self, node: ast.List | ast.Set | ast.Dict) -> Any:
        self.generic_visit(node)
        if isinstance(node, ast.Dict):
            pairs = zip(node.keys, node.values)
            node.values = [x if key else _call("contents", node, x) for key, x in pairs]
        is_target = isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
        return node if is_target else _call("created", node, node)

    visit_Set = visit_Dict = visit_List

    def visit_Starred(self, node: ast.Starred | ast.FormattedValue | ast.YieldFrom) -> Any:
        self.generic_visit(node)
        if not isinstance(getattr(node, "ctx", None), ast.Store):
            node.value = _call("contents", node, node.value)
        return node

    visit_FormattedValue = visit_YieldFrom = visit_Starred

    def visit_Lambda(self, node: ast.Lambda) -> Any:
        self._defaults(node.args)
        if not contains([node.body], ast.NamedExpr):
            node.body = _Expressions(node, set()).visit(node.body)
        return node

    def _defaults(self, arguments: ast.arguments) -> None:
        arguments.defaults = list(map(self.visit, arguments.defaults))
        arguments.kw_defaults = [x and self.visit(x) for x in arguments.kw_defaults]

    def visit_NamedExpr(self, node: ast.NamedExpr) -> Any:
        variable = _thunk(expression(node.target.id, node))
        return _call("assign", node, variable, self.visit(node.value))


def _suspends(node: ast.AST) -> bool:
    """A `yield` cannot move into another function."""
    return contains([node], ast.Yield | ast.YieldFrom)


class _Statements(_Expressions):
    def __init__(self, function: ast.FunctionDef) -> None:
        nodes = list(walk_scope(function.body))
        self._globals = {x for node in nodes if isinstance(node, ast.Global) for x in node.names}
        self._outer = {x for node in nodes if isinstance(node, ast.Nonlocal) for x in node.names}
        self._outer |= self._globals
        # A generator keeps its control flow, which must then depend on no traced value.
        self._is_generator = any(map(_suspends, function.body))
        if not self._is_generator:
            lower_jumps(function)
            self._live = live_at_merges(function.body)
        super().__init__(function, names_bound(function.body) - self._outer)
        self._numbers = count()

    def convert(self, function: ast.FunctionDef, docstring: Block) -> None:
        unbound = sorted(self._locals.difference(self._parameters))
        packed = [x.arg for x in (function.args.vararg, function.args.kwarg) if x]
        start = [*self._declarations(set()), " = ".join([*unbound, f"{RUNTIME}.UNBOUND"])]
        start.append(f"{RUNTIME}.enter({', '.join(['VARIABLES', *packed])})")
        variables = _naming(self._locals, function)
        body = self._block(function.body)
        function.body = (
            docstring + statements("\n".join(start), function, VARIABLES=variables) + body
        )

    def _declarations(self, local: set[str]) -> list[str]:
        cells = sorted((local | self._outer) - self._globals)
        return [f"global {x}" for x in sorted(self._globals)] + [f"nonlocal {x}" for x in cells]

    def _block(self, block: Block) -> Block:
        holder = ast.Module(block, [])
        self.generic_visit(holder)
        return holder.body

    def visit(self, node: ast.AST) -> Any:
        is_simple = isinstance(node, ast.stmt) and not isinstance(
            node, ast.If | ast.For | ast.While
        )
        written = sorted(names_bound([node]) & self._outer) if is_simple else []
        if not written:
            return super().visit(node)
        notes = "\n".join(f"{RUNTIME}.will_assign(lambda: {name})" for name in written)
        visited = super().visit(node)
        return statements(notes, node) + (visited if isinstance(visited, list) else [visited])

    def visit_Global(self, node: ast.stmt) -> Any:
        return ast.copy_location(ast.Pass(), node)  # each block declares them again

    visit_Nonlocal = visit_Global

    def visit_ClassDef(self, node: ast.stmt) -> Any:
        return node  # its methods are converted when they are called

    visit_AsyncFunctionDef = visit_ClassDef

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        self._defaults(node.args)
        node.decorator_list = [_call("callee", x, self.visit(x)) for x in node.decorator_list]
        convert(node)
        return node

    def visit_Assign(self, node: ast.Assign) -> Any:
        unpacks = any(isinstance(target, ast.Tuple | ast.List) for target in node.targets)
        starred = [x.value for x in walk_scope(node.targets) if isinstance(x, ast.Starred)]
        made = "\n".join(f"{RUNTIME}.created({x.id})" for x in starred if isinstance(x, ast.Name))
        self.generic_visit(node)
        node.value = _call("contents", node, node.value) if unpacks else node.value
        return [node, *statements(made, node)]

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        template = "TARGET = VALUE" if node.value else "pass"
        return self.visit(statements(template, node, TARGET=node.target, VALUE=node.value)[0])

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        name, value = "i" + _OPERATORS[type(node.op)], self.visit(node.value)
        if isinstance(node.target, ast.Name):
            updated = _call(
                "operate", node, name, self.visit(expression(node.target.id, node)), value
            )
            return statements("TARGET = VALUE", node, TARGET=node.target, VALUE=updated)
        self.generic_visit(target := node.target)
        target.value = _call("updating", node, target.value, name)
        return statements("TARGET += VALUE", node, TARGET=target, VALUE=value)

    def visit_Raise(self, node: ast.Raise) -> Any:
        self.generic_visit(node)
        node.exc = node.exc and _call("raising", node, self._message(node.exc))
        return node

    def visit_Assert(self, node: ast.Assert) -> Any:
        if not __debug__:
            return ast.copy_location(ast.Pass(), node)
        error = _call("AssertionError", node, *filter(None, [node.msg]))
        (check,) = statements("if not TEST: raise ERROR", node, TEST=node.test, ERROR=error)
        return self.visit(check)

    def visit_Try(self, node: ast.Try) -> Any:
        self.generic_visit(node)
        anything = expression(f"{RUNTIME}.BaseException", node)
        kinds = [x.type or anything for x in node.handlers]
        caught = _thunk(ast.copy_location(ast.Tuple(kinds, ast.Load()), node))
        entry = _call("trying", node, caught, bool(node.finalbody))
        node.body = statements("with ENTRY: BODY", node, ENTRY=entry, BODY=node.body)
        for handler in node.handlers:
            handler.body[:0] = statements(f"{RUNTIME}.handling()", handler)
        return node

    def visit_withitem(self, node: ast.withitem) -> Any:
        self.generic_visit(node)
        node.context_expr = _call("managed", node.context_expr, node.context_expr)
        return node

    def visit_Match(self, node: ast.Match) -> Any:
        node.subject = _call("subject", node.subject, self.visit(node.subject))
        for case in node.cases:
            case.guard, case.body = case.guard and self.test(case.guard), self._block(case.body)
        return node

    # Loops and branches.

    def _functions(
        self, node: ast.stmt, *blocks: Block, takes: str = ""
    ) -> tuple[Block, list[Any]]:
        """A function for each block. Then their names, and the live and dead names they bind."""
        bound = names_bound(x for block in blocks for x in block) & self._locals
        live, definitions, names = self._live.get(node, set()), [], []
        for block in blocks:
            names.append(expression(name := f"__block_{next(self._numbers)}__", node))
            lines = [f"def {name}({takes}):", *self._declarations(bound), "BODY"]
            definitions += statements("\n ".join(lines), node, BODY=self._block(block))
        return definitions, [*names, _naming(bound & live, node), _naming(bound - live, node)]

    def visit_If(self, node: ast.If) -> Any:
        if self._is_generator:
            return self._keep(node)
        test = self.test(node.test)
        definitions, arguments = self._functions(node, node.body, node.orelse)
        return [*definitions, ast.Expr(_call("if_", node.test, test, *arguments))]

    def visit_While(self, node: ast.While) -> Any:
        if self._is_generator:
            return self._keep(node)
        test = _thunk(self.test(node.test))
        definitions, arguments = self._functions(node, node.body)
        return [*definitions, ast.Expr(_call("while_", node.test, test, *arguments))]

    def visit_For(self, node: ast.For) -> Any:
        if self._is_generator:
            return self._keep(node)
        stop, items = vars(node)["stop"], self.iterable(node.iter)
        self._locals.add("__item__")
        body = statements("TARGET = __item__", node.target, TARGET=node.target) + node.body
        definitions, arguments = self._functions(node, body, takes="__item__")
        stop = _thunk(expression(stop, node)) if stop else None
        is_comprehension = vars(node).get("is_comprehension", False)
        loop = _call("for_", node.iter, items, stop, *arguments, is_comprehension)
        return [*definitions, ast.Expr(loop)]

    def _keep(self, node: ast.If | ast.While | ast.For) -> Any:
        self.generic_visit(node)
        if isinstance(node, ast.For):
            node.iter = _call("contents", node, node.iter)
        else:
            node.test = _call("truth", node, node.test)
        return node


def convert(function: ast.FunctionDef) -> None:
    """In place. Its comprehensions must have been desugared."""
    docstring = function.body[:1] if ast.get_docstring(function) else []
    _Statements(function).convert(function, docstring)
