"""Every op that has been declared, by name."""

from __future__ import annotations

import difflib
from typing import TYPE_CHECKING

from pir.core.diagnostics.errors import Error

if TYPE_CHECKING:
    from pir.core.definition import OpDef

DEFINITIONS: dict[str, OpDef] = {}
#: Hints that older files may hold: ops with only operands, which change no result.
#: The parser drops them.
RETIRED: set[str] = set()


def register(definition: OpDef) -> None:
    """Add an op. A user's op may be declared again, as when a notebook cell runs twice."""
    known = DEFINITIONS.get(definition.name)
    if known is not None and known.is_built_in:
        raise Error(f"{definition.name} is one of pir's own ops", hint="choose another name")
    DEFINITIONS[definition.name] = definition


def lookup(name: str) -> OpDef:
    if name not in DEFINITIONS:
        close = difflib.get_close_matches(name, DEFINITIONS, n=1)
        raise Error(f"there is no op {name}", hint=f"did you mean {close[0]}?" if close else None)
    return DEFINITIONS[name]
