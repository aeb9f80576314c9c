"""HTML that needs no script and no network. Every text is escaped as it enters an element."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import cache
from html import escape
from pathlib import Path

from pir.core.diagnostics.location import describe, differentiated_op
from pir.display.listing import Line, code_at, place_of, printable, with_sources


class Html(str):
    """Markup, as opposed to text."""


def joined(parts: Iterable[str]) -> Html:
    return Html("".join(part if isinstance(part, Html) else escape(part) for part in parts))


def element(tag: str, classes: str, *children: str, **attributes: str) -> Html:
    named = {"class": classes, **attributes} if classes else attributes
    listed = "".join(f' {name}="{escape(value)}"' for name, value in named.items())
    return Html(f"<{tag}{listed}>{joined(children)}</{tag}>")


def folded(summary: str, *children: str, is_open: bool = False) -> Html:
    state = {"open": ""} if is_open else {}
    return element("details", "", element("summary", "", summary), *children, **state)


@cache
def _style() -> str:
    text = Path(__file__).with_name("style.css").read_text("utf-8")
    return " ".join(re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL).split())


def page(*children: str) -> Html:
    """One output of a notebook, with its styles."""
    return element("div", "pir", element("style", "", Html(_style())), *children)


class _Code:
    """Highlights lines, and gives each value a class by which hovering marks all its uses."""

    def __init__(self, language: str) -> None:
        self._language = language
        self._numbers: dict[str, int] = {}

    def line(self, text: str) -> Html:
        from pir.display.highlighting import classified

        has_args = text.lstrip().startswith("^")
        defining, parts = text.lstrip().startswith("%") or has_args, []
        for kind, token in classified(text, self._language):
            defining &= has_args or token != "="
            if kind == "value" and self._language == "pir":
                number = self._numbers.setdefault(token, len(self._numbers))
                kind = f"value v{number}{' defined' * defining}"
            parts.append(element("span", kind, token) if kind else token)
        indent = len(text) - len(text.lstrip())
        hanging = f"padding-left:{indent + 4}ch;text-indent:-{indent + 4}ch"
        return element("code", "", *parts, style=hanging)

    def box(self, rows: Iterable[str]) -> Html:
        body = joined(rows)
        lit = ",".join(f".pir .code:has(.v{k}:hover) .v{k}" for k in self._numbers.values())
        style = element("style", "", Html(f"{lit}{{background:var(--lit)}}")) if lit else ""
        return element("div", "code", style, body)


def _row(code: _Code, line: Line, shows_source: bool, classes: str = "") -> Html:
    place, source = place_of(line.location), code_at(line.location)
    note = [element("span", "place", place), " ", source] if shows_source else []
    forward = differentiated_op(line.location)
    about = [
        printable(describe(line.location)),
        source,
        forward and f"derivative of {printable(forward)}",
    ]
    tooltip = {"title": "\n".join(filter(None, about))} if place else {}
    classes = f"row {classes}{' backward' * line.is_backward}"
    return element(
        "div", classes, code.line(line.text), element("span", "source", *note), **tooltip
    )


def listing(lines: Sequence[Line]) -> Html:
    """IR, with each region foldable and the user's lines beside it."""
    code = _Code("pir")
    levels: list[list[Html]] = [[]]
    for line, shows_source in with_sources(lines):
        if line.opens and not line.closes:
            levels.append([])
        levels[-1].append(_row(code, line, shows_source))
        if line.closes and not line.opens:
            head, *rest = levels.pop()
            levels[-1].append(folded(head, *rest, is_open=True))
    return code.box(levels[0])


def difference(marked: Sequence[tuple[str, Line]]) -> Html:
    """Lines of IR, each marked "+", "-" or " "."""
    code, kinds = _Code("pir"), {"+": "added", "-": "removed", " ": "kept"}
    lines = with_sources([line for _, line in marked])
    return code.box(_row(code, *line, kinds[mark]) for (mark, _), line in zip(marked, lines))


def plain_code(lines: Sequence[str], language: str) -> Html:
    code = _Code(language)
    return code.box(element("div", "row", code.line(line.expandtabs())) for line in lines)
