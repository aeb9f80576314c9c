"""Finding the source of a function, and compiling its converted form."""

from __future__ import annotations
import __future__

import ast
import dis
import linecache
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import lru_cache
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from pir.frontend.conversion.comprehensions import Desugarer, as_function
from pir.frontend.conversion.converter import BLOCK, RUNTIME, convert
from pir.frontend.conversion.syntax import statements

_GENERATED = re.compile(r"__(block|function)_\d+__")
# How a call is compiled depends on what else its module imports.
_CALL_DETAILS = ("PUSH_NULL", "EXTENDED_ARG", "COPY_FREE_VARS", "NOP")


def is_converted(code: CodeType) -> bool:
    return RUNTIME in code.co_freevars


def converted(function: FunctionType, runtime: ModuleType) -> FunctionType | None:
    """`function` calling into `runtime`, with the same variables; None if it has no source."""
    original = function.__code__
    linecache.lazycache(original.co_filename, function.__globals__)
    code = _converted_code(original, original.co_filename, original.co_qualname)
    if code is None:
        return None
    cells = dict(zip(original.co_freevars, function.__closure__ or ()))
    cells[RUNTIME] = CellType(runtime)
    closure = tuple(cells.get(name, CellType()) for name in code.co_freevars)
    copy = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


@lru_cache(maxsize=4096)
def _converted_code(code: CodeType, filename: str, qualname: str) -> CodeType | None:
    """The names are in the key because code objects compare equal without them."""
    with _quietly():
        if (node := _source_of(code)) is None:
            linecache.checkcache(filename)  # the module may have been edited and loaded again
            node = _source_of(code)
        if node is None or any(_reads_its_caller(x, code) for x in ast.walk(node)):
            return None
        (node,) = Desugarer({*code.co_varnames, *code.co_cellvars, *code.co_freevars}).visit(
            deepcopy(node)
        )[-1:]
        convert(node)
        return _renamed(_compiled(node, code), code)


def _reads_its_caller(node: ast.AST, code: CodeType) -> bool:
    match node:
        case ast.Call(ast.Name("vars" | "dir" as name), []) | ast.Name(
            "locals" | "globals" | "eval" | "exec" as name
        ):
            return name in _global_names(code)
    return False


@contextmanager
def _quietly() -> Iterator[None]:
    """Python has warned about this source once already."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def _global_names(code: CodeType) -> set[str]:
    inner = (_global_names(x) for x in code.co_consts if isinstance(x, CodeType))
    return set(code.co_names).union(*inner)


@lru_cache(maxsize=16)
def _functions_by_line(source: str) -> dict[int, list[ast.FunctionDef | ast.Lambda]]:
    found: dict[int, list[ast.FunctionDef | ast.Lambda]] = {}
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return found
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = [*getattr(node, "decorator_list", ()), node][0]
            found.setdefault(first.lineno, []).append(node)
    return found


def _source_of(code: CodeType) -> ast.FunctionDef | None:
    """The definition that compiles to `code`. Several may share a line, and a file may change."""
    source = "".join(linecache.getlines(code.co_filename))
    is_instrumented = any(name.startswith("@") for name in _global_names(code))  # as by pytest
    for node in _functions_by_line(source).get(code.co_firstlineno, ()):
        if getattr(node, "name", "<lambda>") != code.co_name:
            continue
        try:
            if is_instrumented or _instructions(_compiled(node, code)) == _instructions(code):
                return as_function(node) if isinstance(node, ast.Lambda) else _bare(node)
        except SyntaxError:
            continue
    return None


def _bare(node: ast.FunctionDef) -> ast.FunctionDef:
    """Without what was evaluated when it was defined."""
    bare: ast.FunctionDef = statements("def f(): BODY", node, BODY=node.body)[0]
    bare.args = node.args
    return bare


def _instructions(code: CodeType) -> list[Any]:
    found: list[Any] = [code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
    for each in dis.get_instructions(code):
        argument = None if each.opcode in dis.hasjrel else each.argval
        if isinstance(argument, CodeType):
            found.append(_instructions(argument))
        elif each.opname not in _CALL_DETAILS:
            is_name = isinstance(argument, str) and "<locals>" in argument
            text = argument if isinstance(argument, frozenset) or is_name else repr(argument)
            found.append((each.opname.replace("METHOD", "ATTR"), is_name or text))
    return found


def _compiled(node: ast.FunctionDef | ast.Lambda, like: CodeType) -> CodeType:
    """`node` in the scope of `like`: with its free variables, and its class for private names."""
    *scopes, _ = like.co_qualname.split(".")
    classes = (a for a, b in zip(scopes, [*scopes[1:], ""]) if "<" not in a + b)
    owner, free = ["_", *classes][-1], [*like.co_freevars, RUNTIME]
    template = f"def f({', '.join(free)}):\n {'pass' if owner in free else f'global {owner}'}\n"
    inner = ast.Expr(node) if isinstance(node, ast.Lambda) else node
    body = statements(f"{template} class {owner}: BODY", node, BODY=[inner])
    module = ast.fix_missing_locations(ast.Module(body, []))
    flags = like.co_flags & __future__.annotations.compiler_flag
    code: CodeType = compile(module, like.co_filename, "exec", flags, dont_inherit=True)
    for _ in range(4 if getattr(node, "type_params", None) else 3):
        code = [x for x in code.co_consts if isinstance(x, CodeType)][-1]
    return code


def _renamed(code: CodeType, like: CodeType) -> CodeType:
    """For tracebacks, a block takes the name of the function that it is part of."""
    code = code.replace(co_name=like.co_name, co_qualname=like.co_qualname)

    def renamed(inner: Any) -> Any:
        if not isinstance(inner, CodeType):
            return inner
        is_part = _GENERATED.fullmatch(inner.co_name) or BLOCK in inner.co_varnames
        return _renamed(inner, code if is_part else inner)

    return code.replace(co_consts=tuple(map(renamed, code.co_consts)))
