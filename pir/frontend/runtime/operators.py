"""Python's operators on anything: tracers, the user's classes, containers and other objects."""

from __future__ import annotations

import operator
from collections.abc import Callable
from enum import Enum
from functools import partial
from typing import Any

import numpy as np

from pir.core.building.counterparts import COUNTERPARTS, is_sparse
from pir.core.building.value import Value
from pir.core.building.weak_scalar import PYTHON_NUMBERS
from pir.dialects import pd_op
from pir.dialects.pd_op.elementwise.logic import require
from pir.frontend.guards.guard import ABSENT
from pir.frontend.guards.libraries import is_standard, module_of
from pir.frontend.guards.reachable import is_atom
from pir.frontend.heap.locations import Contents, Entry
from pir.frontend.heap.regions import Unknown
from pir.frontend.runtime import python_builtins
from pir.frontend.runtime.branches import choose, negation, truth
from pir.frontend.runtime.library_calls import call_library
from pir.frontend.runtime.messages import percent_format
from pir.frontend.runtime.numpy_calls import call_numpy
from pir.frontend.runtime.objects import special_method
from pir.frontend.tracers.alternatives import Maybe, OneOf, code_of, is_symbol
from pir.frontend.tracers.boundary import call_on_values, present, python_number, seen, tracers_in
from pir.frontend.tracers.merging import is_number
from pir.frontend.tracers.session import current
from pir.frontend.tracers.tracer import (
    ARITHMETIC,
    Array,
    Proxy,
    Scalar,
    Tracer,
    is_traced,
    plain_text,
    refuse,
)

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_NAMES = {*_MIRRORED, *ARITHMETIC, "neg", "pos", "abs", "invert", "getitem", "setitem"}
_NAMES |= {f"i{name}" for name in ARITHMETIC}
FUNCTIONS: dict[str, Callable[..., Any]] = {x: getattr(operator, f"__{x}__") for x in _NAMES}


def operate(name: str, /, *operands: Any) -> Any:
    if name in _LOGICAL:
        return _LOGICAL[name](*operands)
    if all(map(is_atom, operands)):
        return FUNCTIONS[name](*(map(plain_text, operands) if name in _MIRRORED else operands))
    if name in ("eq", "ne") and OneOf in map(type, operands) and all(map(is_symbol, operands)):
        return FUNCTIONS[name](*map(code_of, operands))
    if name in ("eq", "ne") and {*map(type, operands)} == {Maybe, type(None)}:
        return operate("is" if name == "eq" else "is not", *operands)
    for x, other in (operands, operands[::-1]) if name in ("eq", "ne") else ():
        if type(x) is Maybe and (is_symbol(other) or is_number(other)):
            compared = partial(operate, name, x.value, other)
            return choose(Scalar(x.flag), compared, lambda: name == "ne")
    operands = tuple(map(present, operands))
    if name[0] == "i" and name[1:] in ARITHMETIC:
        return _in_place(name, *operands)
    if (result := _of_users_class(name, operands)) is not NotImplemented:
        return result
    first, function = operands[0], FUNCTIONS[name]
    is_sequence = {*map(type, operands)} in ({tuple}, {list})
    if name in _MIRRORED and is_sequence and any(map(is_traced, tracers_in(*operands))):
        return current().call(python_builtins.compare, *operands, function)
    if name == "mod" and type(first) is str and current().is_in_message:
        return percent_format(*operands)
    if any(isinstance(x, Proxy) for x in operands) and not any(type(x) is Array for x in operands):
        return function(*operands)
    if any(isinstance(x, Tracer) for x in operands) and "item" not in name:
        return _of_tracer(name, operands)
    if isinstance(first, Tracer) or not all(is_standard(module_of(type(x))) for x in operands):
        return call_numpy(function, operands, {})
    return call_library(function, operands, {})


def _of_users_class(name: str, operands: tuple[Any, ...]) -> Any:
    tries = [(f"__{name}__", operands)]
    if name in _MIRRORED or name in ARITHMETIC:
        tries.append((f"__{_MIRRORED.get(name, f'r{name}')}__", operands[::-1]))
    for method_name, (first, *others) in tries:
        method = special_method(first, method_name)
        if method and (result := current().call(method, first, *others)) is not NotImplemented:
            return result
    return NotImplemented


def _of_tracer(name: str, operands: tuple[Any, ...]) -> Any:
    others = [x for x in operands if not isinstance(x, Tracer)]
    is_python = all(x.__class__ in PYTHON_NUMBERS for x in operands)
    is_division = is_python and name in ("truediv", "floordiv", "mod")
    if is_division and (type(operands[1]) is Scalar or operands[1] == 0):
        traced = [x.value for x in operands if type(x) is Scalar]
        current().require_uncaught(ZeroDivisionError, traced[-1:])
    if is_python and type(last := operands[-1]) is Scalar:
        _like_exact_sizes(name, last.value)
    if all(x.is_constant for x in operands if isinstance(x, Tracer)) or not others:
        return call_numpy(FUNCTIONS[name], operands, {})
    if is_sparse(others[0]):
        return _with_sparse(name, operands)
    (other,), is_number = others, not any(type(x) is Array for x in operands)
    if isinstance(other, Enum) and isinstance(other, int):
        return operate(name, *(int(x) if x is other else x for x in operands))
    if is_number and name in ("mul", "mod") and isinstance(other, list | tuple | str):
        hint = "make an array, as with np.zeros(n)"
        needs = (x if x is other else x.constant("Python needs a number", hint) for x in operands)
        return operate(name, *needs)
    is_numeric = isinstance(other, int | float | complex | list | tuple | range | Proxy)
    if is_numeric or hasattr(type(other), "__array__") or hasattr(type(other), "__dlpack__"):
        return call_numpy(FUNCTIONS[name], operands, {})
    if name in ("eq", "ne") and (other is None or isinstance(other, str | Enum)):
        return name == "ne"
    what = f"a {type(other).__name__} needs the value of its other operand"
    return operate(name, *(x if x is other else x.constant(what) for x in operands))


def _like_exact_sizes(name: str, last: Value) -> None:
    """A result must not change when sizes become dynamic, so exact code takes what would."""
    session = current()
    if name == "invert" and last.dtype == bool and session.sources.are_from_sizes([last]):
        session.sources.specialise()
    # A check would halve the speed of `x[i % len(x)]`, which fails anyway if `x` is empty.
    is_size = last.op is not None and last.op.definition is pd_op.numel
    wraps = name == "mod" and is_size and session.region is not session.root
    if name in ("floordiv", "mod") and not wraps and session.sources.are_from_sizes([last]):
        require(pd_op.not_equal(last, 0), "division by zero")


def _with_sparse(name: str, operands: tuple[Any, ...]) -> Any:
    """A SciPy sparse matrix, which is a constant, and a traced array."""
    matrix, dense = operands if is_sparse(operands[0]) else operands[::-1]
    is_product = name == "matmul" or (name == "mul" and "matrix" in type(matrix).__name__)
    if not (is_product and dense.ndim):
        what = "SciPy needs the value of this operand of a sparse matrix"
        hint = "only its matrix product takes traced values, so write c * (A @ x) for c * A @ x"
        return operate(name, *(x if x is matrix else x.constant(what, hint) for x in operands))
    current().watch(matrix)
    return call_on_values(COUNTERPARTS["scipy.sparse.matmul"], operands, {})


def _in_place(name: str, target: Any, value: Any) -> Any:
    session = current()
    if isinstance(target, Array):
        return call_numpy(FUNCTIONS[name], [target, value], {})
    if method := special_method(target, f"__{name}__"):
        return session.call(method, target, value)
    if name == "iadd" and isinstance(target, list):
        session.call(target.extend, value)
        return target
    if isinstance(target, Tracer) or not hasattr(type(target), f"__{name}__"):
        return operate(name[1:], target, value)
    if isinstance(target, list | dict | set):
        session.read_items(target)
        session.will_write(Contents(target))
    return call_library(FUNCTIONS[name], [target, value], {})


def _is(a: Any, b: Any) -> Any:
    a, b = seen(a), seen(b)
    if a is b:
        return True
    for x, other in ((a, b), (b, a)):
        if type(x) is Maybe and other is None:
            return negation(Scalar(x.flag))
    if OneOf in (type(a), type(b)):
        return operate("eq", a, b) if is_symbol(a) and is_symbol(b) else False
    a, b = present(a), present(b)
    for x, other in ((a, b), (b, a)):
        if type(x) is Scalar and x.value.weak and x.__class__ is other.__class__:
            return python_number(x == other)  # as Python has it for True and small integers
    if type(a) is not Array or type(b) is not Array:
        return False
    link = a.storage.aliases.get(b.storage, False)
    if isinstance(link, Unknown):
        refuse(link)
    current().tells_arrays_apart |= max(a.storage.birth, b.storage.birth) < 0
    return not (a.steps or b.steps) and (Scalar(link) if isinstance(link, Value) else link)


def _in(item: Any, items: Any) -> Any:
    session, items = current(), plain_text(present(items))
    is_collection = type(items) in (list, tuple, set, frozenset)
    if is_collection and {OneOf, Maybe} & {type(item), *map(type, items)}:
        return session.call(python_builtins.contains, items, item)
    item = present(item)
    if method := special_method(items, "__contains__"):
        return truth(session.call(method, items, item))
    if isinstance(items, Array | Proxy) and is_number(item):
        return truth(np.any(session.call(np.equal, items, item)))
    if (
        type(items) is range
        and type(item) is Scalar
        and items.step == 1
        and item.dtype.kind in "biu"
    ):
        return (items.start <= item) & (item < items.stop)
    if isinstance(items, list | tuple | set | frozenset) and is_number(item):
        session.read_items(items)
        if all(map(is_number, items)) and Scalar in (type(item), *map(type, items)):
            return session.call(python_builtins.contains, tuple(items), item)
    if type(items) is dict:
        return session.read(Entry(items, item), items.get(item, ABSENT)) is not ABSENT
    return call_library(operator.contains, [items, item], {})


_LOGICAL: dict[str, Callable[..., Any]] = {
    "not": negation,
    "is": _is,
    "is not": lambda a, b: negation(_is(a, b)),
    "in": _in,
    "not in": lambda item, items: negation(_in(item, items)),
}
