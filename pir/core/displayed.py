"""The hook by which a notebook shows pir's objects. `pir.display` supplies the pictures."""

from __future__ import annotations

from functools import singledispatch


@singledispatch
def html_of(thing: object) -> str | None:
    return None


@singledispatch
def text_of(thing: object) -> str:
    """What a notebook shows where it cannot show HTML."""
    return repr(thing)


class Displayed:
    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        html = html_of(self)
        return {"text/plain": text_of(self)} | ({"text/html": html} if html else {})
