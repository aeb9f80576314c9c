"""`pir.show`: the richest output that the notebook or the terminal supports."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from importlib import import_module

from pir.core.diagnostics.errors import Error
from pir.core.diagnostics.location import ipython
from pir.core.program import Program
from pir.core.support.rich_display import MAX_LINES, html_of, text_of
from pir.display.explanation import Explanation, Stage
from pir.display.listing import code_at, lines_of, place_of, shortened, with_sources


def show(thing: object, limit: int | None = MAX_LINES) -> None:
    """Show a program, graph or report: as HTML in a notebook, and in colour in a terminal.

    What is longer than about `limit` lines is shortened. None shows all of it.
    """
    if limit is not None and not (type(limit) is int and limit > 0):
        raise Error(f"the limit must be a number of lines or None, not {limit!r}")
    if callable(thing):
        hint = "write pir.show(pir.trace(f, *args)), or pir.explain(f, *args)"
        raise Error("a function has no program until it has arguments", hint=hint)
    if hasattr(ipython(), "kernel") and (html := html_of(thing, limit)):
        bundle = {"text/html": html, "text/plain": text_of(thing, limit)}
        import_module("IPython.display").display(bundle, raw=True)
    elif isinstance(thing, Program):
        print(for_stdout("\n".join(_with_comments(thing, limit))))
    elif isinstance(thing, Explanation | Stage):
        print(for_stdout(thing.details(limit)))
    else:
        print(text_of(thing, limit))


def _with_comments(program: Program, limit: int | None) -> Iterator[str]:
    for line, is_first in with_sources(shortened(lines_of(program), limit)):
        if is_first:
            indent = line.text.removesuffix(line.text.lstrip())
            yield f"{indent}// {place_of(line.location)}  {code_at(line.location)}".rstrip()
        yield line.text


def for_stdout(ir: str) -> str:
    """In colour if it goes to a terminal."""
    if not sys.stdout.isatty() or os.environ.get("NO_COLOR"):
        return ir
    from pir.display.highlighting import coloured

    return coloured(ir)
