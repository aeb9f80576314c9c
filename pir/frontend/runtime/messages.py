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
from pir.frontend.tracers.boundary import lower, map_leaves, present, running_users_code, tracers_in
from pir.frontend.tracers.session import current
from pir.frontend.tracers.tracer import FIELD, Proxy, Tracer, is_traced

_PERCENT = re.compile(r"%(?:\((\w*)\))?([-+ 0#]*)(\d*(?:\.\d+)?)([a-zA-Z%])")


def message(evaluate: Callable[[], Any]) -> Any:
    if (session := thread.session) is None:
        return evaluate()
    outer, session.is_in_message = session.is_in_message, True
    try:
        return evaluate()
    finally:
        session.is_in_message = outer


def _text(x: Any) -> str:
    def shown(leaf: Any) -> Any:
        return leaf.as_array() if isinstance(leaf := present(leaf), Proxy) else leaf

    with running_users_code():
        return str(message(lambda: current().call(str, map_leaves(shown, x))))


def percent_format(template: str, values: Any) -> Any:
    """`template % values`, which would ask a tracer for its number."""
    remaining = iter(values if type(values) is tuple else (values,))

    def field(match: re.Match[str]) -> str:
        key, flags, width, kind = match.groups()
        value = "%" if kind == "%" else next(remaining) if key is None else values[key]
        if not isinstance(value, Tracer) or value.is_constant:
            return f"%{flags}{width}{kind}" % (() if kind == "%" else (value,))
        if kind in "diu":
            value, kind = current().call(int, value), "d"
        options = "<" * ("-" in flags) + "".join(x for x in "+ #0" if x in flags)
        return format(value, options + width + kind.strip("sr"))

    return _PERCENT.sub(field, template)


def _template(text: str) -> tuple[str, list[Any]]:
    parts = text.split(FIELD)
    fields = [current().fields[int(number)] for number in parts[1::2]]
    parts[::2] = map(escaped, parts[::2])
    parts[1::2] = (f"{{{form}}}" for _, form in fields)
    return "".join(parts), [value for value, _ in fields]


def print_(
    *values: Any, sep: Any = None, end: Any = None, file: Any = None, flush: bool = False
) -> None:
    text = (" " if sep is None else sep).join(map(_text, values)) + ("\n" if end is None else end)
    template, fields = _template(text)
    if file in (None, sys.stdout, sys.stderr):
        current().effects += 1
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
    is_marked = any(FIELD in x for x in error.args if type(x) is str)
    return is_marked or any(map(is_traced, tracers_in(*error.args, *vars(error).values())))


def raise_later(error: BaseException) -> None:
    """Build the op that raises `error`."""
    current().effects += 1
    if not has_traced_message(error):
        on_values(debug.raise_)(error)
        return
    # Only the text of a message can be filled in when the program runs.
    held = tracers_in(*(x for x in error.args if type(x) is not str), *vars(error).values())
    problem = TracedValueError(
        f"a {type(error).__name__} holds a traced value", hint="format it into the message"
    )
    if traced := lower([x for x in held if not x.is_constant]):
        current().sources.try_static(traced, problem)
    if any(map(is_traced, tracers_in(*vars(error).values()))):
        raise problem
    text = _text(error.args[0] if len(error.args) == 1 else error.args)
    error.args = ()
    on_values(debug.raise_)(error, *_template(text))
