"""Python's built-in functions and `math` on tracers. `NotImplemented` leaves a call to Python."""

from __future__ import annotations

import cmath
import math
import operator
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from typing import Any

import numpy as np

from pir.core.ir.types import BOOL, COMPLEX128, DTYPES, FLOAT64, INT64
from pir.dialects import pd_op
from pir.frontend.guards.guard import ABSENT
from pir.frontend.guards.libraries import is_library, module_of
from pir.frontend.guards.reachable import CONTAINERS, is_atom
from pir.frontend.heap.locations import Attribute, Entry
from pir.frontend.runtime import python_builtins
from pir.frontend.runtime.branches import choose, truth
from pir.frontend.runtime.messages import print_
from pir.frontend.runtime.objects import get_attribute, set_attribute, special_method
from pir.frontend.runtime.sequences import iterate
from pir.frontend.tracers.alternatives import Maybe, OneOf
from pir.frontend.tracers.boundary import (
    call_on_values,
    lower,
    present,
    python_number,
    seen,
    tracers_in,
)
from pir.frontend.tracers.growing_lists import GrowingList
from pir.frontend.tracers.merging import is_number
from pir.frontend.tracers.session import current
from pir.frontend.tracers.tracer import Array, Proxy, Scalar, Tracer, is_traced, plain_text

Function = Callable[..., Any]


def _on_traced(function: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        args = tuple(map(present, args))
        return function(*args, **kwargs) if any(map(is_traced, args)) else NotImplemented

    return call


def _scalar(x: Any) -> Any:
    if isinstance(x, Proxy) or (isinstance(x, Tracer) and x.ndim):
        raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
    return x


def _real(x: Any) -> Any:
    if _scalar(x).__class__ is complex:
        raise TypeError("must be a real number, not complex")
    return x


def _complex(real: Any = 0, imag: Any = None) -> Any:
    if imag is None:
        return python_number(_scalar(real), COMPLEX128)
    if any(issubclass(x.__class__, complex | np.complexfloating) for x in (real, imag)):
        return python_number(real + 1j * imag, COMPLEX128)
    parts = [python_number(_scalar(x), FLOAT64) if is_traced(x) else x for x in (real, imag)]
    return python_number(call_on_values(pd_op.complex, parts, {}))


def _cmath(function: Function) -> Function:
    return _on_traced(lambda *args: python_number(function(*map(_as_complex, args))))


def _as_complex(x: Any) -> Any:
    return _complex(x) if is_traced(x) else complex(x)


def _integer(x: Any) -> Any:
    """Python raises for NaN and infinity, and its integers have no limit."""
    if _real(x).dtype.kind == "f":
        fits, problem = abs(x) < 2.0**63, "a float is NaN or too large to become an integer"
        x = current().call(pd_op.check_count, python_number(x, INT64), fits, problem=problem)
    return python_number(x, INT64)


def _math(function: Function, dtype: Any = FLOAT64) -> Function:
    """A domain error gives NaN, and an overflow infinity, as in NumPy."""

    def call(*args: Any) -> Any:
        floats = [python_number(_real(x), FLOAT64) if is_traced(x) else float(x) for x in args]
        for kind in (ValueError, OverflowError) if dtype == FLOAT64 else ():
            current().require_uncaught(kind, [x.value for x in floats if type(x) is Scalar])
        return python_number(function(*floats), dtype)

    return _on_traced(call)


def _rounding(function: Function) -> Function:
    return _on_traced(lambda x: _integer(function(x) if x.dtype.kind == "f" else x))


def _round(x: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return _rounding(np.rint)(x)
    return call_on_values(round, [x, ndigits], {})


def _is_close(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    bound = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return python_number((a == b) | (np.isfinite(a - b) & (abs(a - b) <= bound)))


def _items(items: Any) -> Any:
    """A sequence that can be counted through, or a plain list."""
    if isinstance(items := present(items), Array | GrowingList):
        return items
    return current().call(list, iterate(items))


def _sum(items: Any, /, start: Any = 0) -> Any:
    if isinstance(items := _items(items), Array) and not items.is_constant:
        return start + np.sum(items, axis=0, dtype=INT64 if items.dtype == BOOL else items.dtype)
    if isinstance(items, Array) or (type(items) is list and {*map(type, items)} <= {int, float}):
        return sum(lower(items, True), start)  # which from Python 3.12 on compensates for rounding
    return current().call(python_builtins.sum_, items, start)


def _fsum(items: Any) -> Any:
    if any(map(is_traced, tracers_in(items := _items(items)))):
        return _sum(items, 0.0)
    return math.fsum(items)


def _any_or_all(function: Function, items: Any) -> Any:
    """An iterator is left to Python, which stops taking from it once it knows."""
    is_sequence = type(items) in (list, tuple) or is_traced(items := present(items))
    return current().call(function, items) if is_sequence else NotImplemented


def _extreme(
    builtin: Function, beats: Function, *args: Any, key: Any = None, **options: Any
) -> Any:
    items = _items(args[0]) if len(args) == 1 else list(args)
    if type(items) is list and not items:
        return builtin(items, **options)
    if isinstance(items, Array) and items.is_constant and key is None:
        return builtin(items, **options)
    if "default" in options and type(items) is not list:
        found = partial(_extreme, builtin, beats, items, key=key)
        return choose(truth(_len(items)), found, lambda: options["default"])
    others = current().call(list, items[1:]) if type(items) is list else items
    return current().call(python_builtins.extreme, items[0], others, beats, key)


def _len(x: Any) -> Any:
    if isinstance(x := plain_text(present(x)), Array | GrowingList):
        return x.length()
    if method := special_method(x, "__len__"):
        return current().call(method, x)
    return current().read_length(x) if isinstance(x, (*CONTAINERS, tuple)) else NotImplemented


def _bool(x: Any = False) -> Any:
    if is_traced(x := seen(x)):
        return x if type(x := truth(x)) is bool else python_number(x)
    if method := special_method(x, "__bool__") or special_method(x, "__len__"):
        return truth(current().call(method, x))
    if isinstance(x, CONTAINERS):
        return current().read_length(x) > 0
    is_plain = not (hasattr(type(x), "__bool__") or hasattr(type(x), "__len__"))
    return True if is_plain else NotImplemented


def _special(name: str) -> Function:
    def call(x: Any = None, *rest: Any) -> Any:
        method = special_method(x, name)
        return current().call(method, x, *rest) if method else NotImplemented

    return call


def _sorted(items: Any, /, *, key: Any = None, reverse: bool = False) -> Any:
    """Numbers are sorted as an array."""
    numbers = tracers_in(items) if type(items) in (list, tuple) else [items := present(items)]
    is_flat = all(map(is_number, items)) if type(items) in (list, tuple) else _rank(items) == 1
    if key is not None or not (is_flat and any(map(is_traced, numbers))):
        return NotImplemented
    ordered = current().call(np.sort, items)
    return current().call(python_builtins.listed, ordered[::-1] if reverse else ordered)


def _rank(items: Any) -> int | None:
    items = items.as_array() if isinstance(items, GrowingList) else items
    return items.ndim if isinstance(items, Array) else None


def _list(items: Any = ()) -> Any:
    if isinstance(items := present(items), GrowingList):
        return items.copy()
    return current().call(python_builtins.listed, items) if is_traced(items) else NotImplemented


def _isinstance(x: Any, kinds: Any) -> Any:
    if (
        type(x := seen(x)) is OneOf
        and len(found := {isinstance(y, kinds) for y in x.options.values()}) == 1
    ):
        return found.pop()
    if type(x) is Maybe:
        return choose(
            Scalar(x.flag), lambda: _isinstance(x.value, kinds), lambda: isinstance(None, kinds)
        )
    _type(x)  # which guards it
    return isinstance(x, kinds)


def _type(*args: Any) -> Any:
    if len(args) != 1:
        return NotImplemented
    if isinstance(x := present(args[0]), Tracer | Proxy):
        return x.__class__
    is_fixed = is_atom(x) or is_library(module_of(type(x)))
    return type(x) if is_fixed else current().read(Attribute(x, "__class__"), type(x))


def _getattr(holder: Any, name: str, default: Any = ABSENT) -> Any:
    with suppress(*() if default is ABSENT else [AttributeError]):
        return get_attribute(holder, present(name))
    return default


def _hasattr(holder: Any, name: str) -> bool:
    if isinstance(holder := present(holder), Tracer | Proxy):
        return hasattr(holder.__class__, present(name))
    return _getattr(holder, name, missing := object()) is not missing


def _getenv(key: str, default: Any = None) -> Any:
    key = present(key)
    found = current().read(Entry(os.environ, key, key), os.environ.get(key, ABSENT))
    return default if found is ABSENT else found


def _print(*values: Any, **options: Any) -> None:
    """Where a value is one of several objects, each gets a `print` of its own."""
    position = next((k for k, x in enumerate(values) if type(x) in (Maybe, OneOf)), None)
    if position is None:
        return print_(*values, **options)

    def printing(x: Any) -> Function:
        return lambda: _print(*values[:position], x, *values[position + 1 :], **options)

    if type(x := values[position]) is Maybe:
        choose(Scalar(x.flag), printing(x.value), printing(None))
    else:
        for code, option in x.options.items():
            choose(x.code == code, printing(option), lambda: None)


def _dist(p: Any, q: Any) -> Any:
    return python_number(np.linalg.norm(current().call(np.subtract, p, q)))


def _log(x: Any, base: Any = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _cast(dtype: Any, x: Any = 0) -> Any:
    return current().call(pd_op.cast, x, dtype) if is_traced(x := present(x)) else NotImplemented


OVERLOADS: dict[Any, Function] = {
    bool: _bool,
    int: _on_traced(_integer),
    float: _on_traced(lambda x: python_number(_real(x), FLOAT64)),
    complex: _on_traced(_complex),
    round: _on_traced(_round),
    divmod: _on_traced(lambda a, b: (a // b, a % b)),
    abs: _special("__abs__"),
    iter: _special("__iter__"),
    len: _len,
    sum: _sum,
    min: partial(_extreme, min, operator.lt),
    max: partial(_extreme, max, operator.gt),
    any: partial(_any_or_all, python_builtins.any_),
    all: partial(_any_or_all, python_builtins.all_),
    type: _type,
    isinstance: _isinstance,
    sorted: _sorted,
    list: _list,
    math.dist: lambda p, q: (
        _dist(p, q) if any(map(is_traced, tracers_in(p, q))) else NotImplemented
    ),
    getattr: _getattr,
    hasattr: _hasattr,
    setattr: lambda holder, name, value: set_attribute(holder, present(name), value),
    print: _print,
    os.getenv: _getenv,
    math.floor: _rounding(np.floor),
    math.ceil: _rounding(np.ceil),
    math.trunc: _rounding(np.trunc),
    math.log: _math(_log),
    math.pow: _math(np.power),
    math.fabs: _math(np.abs),
    math.hypot: _math(lambda *x: reduce(np.hypot, x, 0.0) if len(x) != 2 else np.hypot(*x)),
    math.degrees: _math(lambda x: x * (180 / math.pi)),
    math.radians: _math(lambda x: x * (math.pi / 180)),
    math.isclose: _on_traced(_is_close),
    math.fsum: _fsum,
    math.prod: lambda items, start=1: (
        reduce(operator.mul, iterate(items), start) if tracers_in(items) else NotImplemented
    ),
    math.erf: _math(pd_op.erf),
    math.erfc: _math(pd_op.erfc),
    math.gamma: _math(pd_op.gamma),
    math.lgamma: _math(pd_op.gammaln),
    math.cbrt: _math(np.cbrt),
    math.gcd: _on_traced(lambda *numbers: python_number(reduce(np.gcd, numbers, 0))),
}
for _name in ("exp", "exp2", "expm1", "log2", "log10", "log1p", "sqrt", "copysign", "fmod"):
    OVERLOADS[getattr(math, _name)] = _math(getattr(np, _name))
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    for _each in (_name, f"a{_name}"):
        OVERLOADS[getattr(math, _each)] = _math(getattr(np, _each))
        OVERLOADS[getattr(cmath, _each)] = _cmath(getattr(np, _each))
OVERLOADS[math.atan2] = _math(np.atan2)
for _name in ("isnan", "isinf", "isfinite"):
    OVERLOADS[getattr(math, _name)] = _math(getattr(np, _name), BOOL)
for _name in ("exp", "log10", "sqrt", "isnan", "isinf", "isfinite"):
    OVERLOADS[getattr(cmath, _name)] = _cmath(getattr(np, _name))
OVERLOADS |= {
    cmath.log: _cmath(_log),
    cmath.phase: _cmath(np.angle),
    cmath.polar: _on_traced(lambda x: (_cmath(abs)(x), _cmath(np.angle)(x))),
    cmath.rect: _on_traced(lambda r, phi: _complex(r * np.cos(phi), r * np.sin(phi))),
}
OVERLOADS |= {dtype.type: partial(_cast, dtype) for dtype in DTYPES}
