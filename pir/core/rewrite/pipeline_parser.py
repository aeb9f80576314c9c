"""Reading a pipeline such as `cse,inplace{skip=%1,%2 min_bytes=64}`."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from pir.core.diagnostics.errors import Error

_TOKEN = re.compile(
    r'(?P<quoted>"(?:\\.|[^"\\])*")|\s*(?P<sign>[,={])\s*(?P<word>[^\s,={}"]*)|\s+(?=})'
)
_PLAIN = re.compile(r"[\w-]+|[-+]?\d+\.\d*([eE][-+]?\d+)?", re.ASCII)


def read_pipeline(text: str) -> list[tuple[str, dict[str, tuple[Any, ...]]]]:
    """The name of each pass, and the values that are listed for each of its options."""
    try:
        specs = list(parse_pipeline(_TOKEN.sub(_for_xdsl, text.strip())))
    except ArgSpecParseError as error:
        hint = "write it as first,second{option=value other=a,b}"
        raise Error("cannot read this pipeline", *str(error).splitlines()[2:], hint=hint) from None
    return [
        (spec.name, {name.replace("-", "_"): values for name, values in spec.parameters.items()})
        for spec in specs
    ]


def _for_xdsl(token: re.Match[str]) -> str:
    """It allows no space around a sign, and needs quotes for words like `%3` and `pd_op.exp`."""
    word = token["word"] or ""
    is_plain = not word or _PLAIN.fullmatch(word)
    return token["quoted"] or (token["sign"] or "") + (word if is_plain else f'"{word}"')


def read_option(pass_name: str, name: str, values: Sequence[Any], default: Any) -> Any:
    """An option's default says what kind of value it takes. One with no value is true."""
    if isinstance(default, Collection) and not isinstance(default, str):
        return values
    value: Any = True if not values else values[0] if len(values) == 1 else values
    kind = type(default)
    if kind is bool and value in ("True", "False"):
        value = value == "True"
    elif kind is float and type(value) in (int, str):  # xDSL takes 1e-3 for a word
        with suppress(ValueError):
            value = float(value)
    if kind in (bool, int, float, str) and type(value) is not kind:
        raise Error(
            f"option {name} of pass {pass_name} takes one {kind.__name__}, not {value!r}",
            hint="put it in double quotes" if kind is str else None,
        )
    return value
