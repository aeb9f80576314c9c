"""Cutting a long function into chapters, since LLVM's time grows faster than a function's length.

A register that is needed outside the chapter that defines it goes through `%spills`.
"""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

REGISTER = re.compile(r"%v\d+")
# LLVM schedules a block in time quadratic in its loads and stores, and merges blocks again unless
# something like an empty `asm goto` stands between them.
_SPILLS_PER_BLOCK = 64
# What every chapter is given.
_GIVEN = "ptr %state, ptr %fuel, ptr %spills, ptr %arena, i64 %least_shared, ptr %workspace"


@dataclass(eq=False)
class Chapter:
    """Lines with one way in and one way on. Nested lists of them are filled in later."""

    name: str
    lines: list[Any]
    prologue: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        call = f"%{self.name}.done = call i1 @{self.name}({_GIVEN})"
        return f"{call}\nbr i1 %{self.name}.done, label %{self.name}, label %failed\n{self.name}:"


def flattened(lines: list[Any]) -> Iterator[Any]:
    for line in lines:
        if isinstance(line, list):
            yield from flattened(line)
        else:
            yield line


def body_text(prologue: list[Any], lines: list[Any], ending: str | None = None) -> str:
    ending = ending or "ret i1 true\nfailed:\nret i1 false"
    return "\n".join(map(str, flattened([prologue, "br label %start\nstart:", lines, ending])))


def _defined(line: Any) -> str | None:
    return line.partition(" ")[0] if isinstance(line, str) and line.startswith("%v") else None


def _room(kind: str) -> int:
    return 8 * (int(kind[1:].partition(" ")[0]) if kind.startswith("<") else 1)


def bind(main: Chapter, chapters: list[Chapter], type_of: Callable[[str], str]) -> list[str]:
    """The definitions of `chapters`. `main`, which calls them, is changed to match."""
    users: defaultdict[str, set[Chapter]] = defaultdict(set)
    for chapter in (main, *chapters):
        chapter.lines = list(flattened(chapter.lines))
        for register in REGISTER.findall("\n".join(map(str, chapter.lines))):
            users[register].add(chapter)
    _share_out_prologue(main, users)
    slots, nbytes = {}, 0
    for register in (x for x in users if len(users[x]) > 1):
        slots[register], nbytes = nbytes, nbytes + _room(type_of(register))
    numbers = itertools.count(1)

    def slot(register: str, lines: list[str]) -> str:
        pointer = f"%s{(number := next(numbers))}"
        if number % _SPILLS_PER_BLOCK == 0:
            lines.append(f'callbr void asm "", ""() to label {pointer}.on []\n{pointer[1:]}.on:')
        lines.append(f"{pointer} = getelementptr i8, ptr %spills, i64 {slots[register]}")
        return pointer

    def connected(old: list[Any], own: set[str | None]) -> list[Any]:
        def local(found: re.Match[str]) -> str:
            if found[0] in own or found[0] not in slots:
                return found[0]
            pointer = slot(found[0], new)
            new.append(f"{pointer}.value = load {type_of(found[0])}, ptr {pointer}, align 8")
            return f"{pointer}.value"

        new: list[Any] = []
        for line in old:
            line = REGISTER.sub(local, line) if isinstance(line, str) and "%" in line else line
            new.append(line)
            if (register := _defined(line)) in slots:
                pointer = slot(register, new)
                new.append(f"store {type_of(register)} {register}, ptr {pointer}, align 8")
        return new

    for chapter in (main, *chapters):
        own = set(map(_defined, [*chapter.prologue, *chapter.lines]))
        chapter.prologue, chapter.lines = (
            connected(lines, own) for lines in (chapter.prologue, chapter.lines)
        )
    main.prologue.insert(0, f"%spills = alloca [{nbytes} x i8], align 8")
    return [
        f"define internal i1 @{x.name}({_GIVEN}) nounwind {{\n{body_text(x.prologue, x.lines)}\n}}"
        for x in chapters
    ]


def _share_out_prologue(main: Chapter, users: dict[str, set[Chapter]]) -> None:
    """Memory that only one chapter uses becomes its own; a place in the arena is found anew."""
    prologue, main.prologue = main.prologue, []
    for line in prologue:
        register = _defined(line)
        needing = users.get(register or "", set())
        if register and ("ptr %arena," in line or (" alloca " in line and len(needing) == 1)):
            for chapter in users.pop(register, ()):
                chapter.prologue.append(line)
        else:
            main.prologue.append(line)
            needing.add(main)
