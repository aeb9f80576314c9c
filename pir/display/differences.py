"""What a pass changed in the text of a program."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from pir.display.listing import Line

_CONTEXT = 2  # unchanged lines around a change
_WINDOW = 400  # lines compared at once, since difflib's time grows with their square


def marked_lines(before: Sequence[Line], after: Sequence[Line]) -> list[tuple[str, Line]]:
    """Every line, marked "-", "+" or " ". Changes of indentation are ignored."""
    old, new = ([line.text.strip() for line in lines] for lines in (before, after))
    marked: list[tuple[str, Line]] = []
    for (i, j), (stop_i, stop_j) in _windows(old, new):
        matcher = SequenceMatcher(None, old[i:stop_i], new[j:stop_j], autojunk=False)
        for tag, a, b, c, d in matcher.get_opcodes():
            marked += [("-", line) for line in before[i + a : i + b] if tag != "equal"]
            marked += [(" " if tag == "equal" else "+", line) for line in after[j + c : j + d]]
    return marked


def _windows(old: list[str], new: list[str]) -> Iterator[tuple[tuple[int, int], tuple[int, int]]]:
    """Split both texts into windows, at definitions that they share. SSA names are unique."""
    positions = {text: j for j, text in enumerate(new) if text.startswith("%")}
    start = 0, 0
    for i, text in enumerate(old):
        if i >= start[0] + _WINDOW and (j := positions.get(text, -1)) >= start[1]:
            yield start, (start := (i, j))
    yield start, (len(old), len(new))


def hunks(marked: Sequence[tuple[str, Line]], limit: int | None) -> list[tuple[str, Line]]:
    """The changed lines with their context, up to `limit` lines."""
    changed = (k for k, (mark, _) in enumerate(marked) if mark != " ")
    near = {j for k in changed for j in range(k - _CONTEXT, k + _CONTEXT + 1)}
    kept = sorted(near.intersection(range(len(marked))))
    shown: list[tuple[str, Line]] = []
    for k in kept[:limit]:
        shown += [(" ", Line("  // ..."))] * (bool(shown) and k - 1 not in near) + [marked[k]]
    if rest := len(kept) - len(kept[:limit]):
        shown.append((" ", Line(f"  // {rest:,} more lines; pir.show(..., limit=None) shows all")))
    return shown
