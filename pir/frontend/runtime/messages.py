"""`print` and `raise`, done when the program gets there.

While their arguments are evaluated, formatting a tracer gives a marker. So f-strings, `format` and
`+` on strings need no conversion, and the markers in the finished text become the op's fields.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from typing import Any

from pir.core.diagnostics.errors import TracedValueError
from pir.core.support.interception import on_values, thread
from pir.dialects import debug
from pir.dialects.debug.printing import escaped
from pir.frontend.runtime.library_calls import call_library
from pir.frontend.tracers.boundary import map_leaves, present, tracers_in
from pir.frontend.tracers.session import current
from pir.frontend.tracers.tracer import FIELD, Proxy, Tracer

_PERCENT = re.compile(r"%([-+ 0#]*)(\d*(?:\.\d+)?)([a-zA-Z%])")


def message(evaluate: Callable[[], Any]) -> Any:
    if (session := thread.session) is None:
        return evaluate()
    outer, session.is_in_message = session.is_in_message, True
    try:
        return evaluate()
    finally:
        session.is_in_message = outer


class _Marker(str):
    __repr__ = str.__str__


def _text(x: Any) -> str:
    def marked(leaf: Any) -> Any:
        leaf = leaf.as_array() if isinstance(leaf := present(leaf), Proxy) else leaf
        return _Marker(leaf) if isinstance(leaf, Tracer) and not leaf.is_constant else leaf

    return str(message(lambda: current().call(str, map_leaves(marked, x))))


def percent_format(template: str, values: Any) -> Any:
    """`template % values`, which would ask a tracer for its number."""
    remaining = iter(values if type(values) is tuple else (values,))

    def field(match: re.Match[str]) -> str:
        flags, width, kind = match.groups()
        value = "%" if kind == "%" else next(remaining)
        if not isinstance(value, Tracer) or value.is_constant:
            return match[0] % (() if kind == "%" else (value,))
        if kind in "diu":
            value, kind = current().call(int, value), "d"
        options = "<" * ("-" in flags) + "".join(x for x in "+ #0" if x in flags)
        return format(value, options + width + kind.strip("sr"))

    return _PERCENT.sub(field, template)


def _template(text: str) -> tuple[str, list[Any]]:
    parts = text.split(FIELD)
    fields = [current().fields[int(number)] for number in parts[1::2]]
    parts[::2] = map(escaped, parts[::2])
    parts[1::2] = (f"{{:{spec}}}" for _, spec in fields)
    return "".join(parts), [value for value, _ in fields]


def print_(
    *values: Any, sep: Any = None, end: Any = None, file: Any = None, flush: bool = False
) -> None:
    text = (" " if sep is None else sep).join(map(_text, values)) + ("\n" if end is None else end)
    template, fields = _template(text)
    if file in (None, sys.stdout, sys.stderr):
        current().has_effects = True
        on_values(debug.write)(template, fields, "stderr" if file is sys.stderr else "stdout")
    elif fields:
        hint = "print to sys.stdout or sys.stderr, or return the value"
        error = TracedValueError("a traced value is printed to a file", hint=hint)
        current().sources.require_static(fields, error)
    else:
        call_library(file.write, [text], {})


def is_raised_by_user(error: BaseException) -> bool:
    return any(error is x for x in current().raised)


def has_traced_message(error: BaseException) -> bool:
    return any(FIELD in x for x in error.args if type(x) is str) or bool(tracers_in(error.args))


def raise_later(error: BaseException) -> None:
    """Build the op that raises `error`."""
    current().has_effects = True
    if not has_traced_message(error):
        on_values(debug.raise_)(error)
        return
    text = _text(error.args[0] if len(error.args) == 1 else error.args)
    error.args = ()
    on_values(debug.raise_)(error, *_template(text))
