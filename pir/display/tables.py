"""Tables, as text and as HTML."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pir.display.listing import printable
from pir.display.markup import Html, element, joined


class Table(NamedTuple):
    """A header that starts with `>` stands over a column that is aligned to the right."""

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]
    limit: int | None = None

    def _formatted(self, style: str) -> str:
        from tabulate import tabulate

        if not self.rows:
            return ""
        rows = [[printable(_cell(x)) for x in row] for row in self.rows[: self.limit]]
        sides = ["right" if header.startswith(">") else "left" for header in self.headers]
        headers = [header.removeprefix(">") for header in self.headers]
        return str(tabulate(rows, headers, style, colalign=sides, disable_numparse=True))

    @property
    def _rest(self) -> str:
        count = len(self.rows) - len(self.rows[: self.limit])
        return f"and {count:,} more" if count else ""

    def text(self) -> str:
        return "\n".join(filter(None, [self.title, self._formatted("simple"), self._rest]))

    def html(self) -> Html:
        table = element("div", "wide", Html(self._formatted("html")))
        return joined(
            [element("div", "title", self.title), table, element("div", "note", self._rest)]
        )


def _cell(x: object) -> str:
    return "" if x is None else f"{x:,}" if isinstance(x, int) else str(x)


def format_seconds(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.1f} {unit}"
