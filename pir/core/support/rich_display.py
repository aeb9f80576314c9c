"""The hook by which a notebook shows pir's objects. `pir.display` supplies the pictures."""

from __future__ import annotations

from functools import singledispatch
from typing import Any

MAX_LINES = 400


@singledispatch
def html_of(thing: object, limit: int | None) -> str | None:
    """A picture of about `limit` lines at the most."""
    return None


@singledispatch
def text_of(thing: object, limit: int | None) -> str:
    """What is shown where HTML cannot be."""
    return repr(thing)


class Displayed:
    def _repr_html_(self) -> str | None:
        return html_of(self, MAX_LINES)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(text_of(self, MAX_LINES))
