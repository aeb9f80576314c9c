"""Function splitting: moves runs of instructions out of a long function, into fragments.

LLVM's compile time grows faster than a function's length. A register that is used outside the
fragment that defines it is passed through the memory at `%spills`.

    body: %a = ...; %b = f(%a)   ->   body: call @fragment; %a = load %spills; %b = f(%a)
                                      fragment: %a = ...; store %a, %spills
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
# The parameters of every fragment.
_PARAMETERS = (
    "ptr %state, ptr %fuel, ptr %spills, ptr %arena, ptr %arrays, "
    "i64 %parallel_threshold, ptr %workspace"
)
_READ_OF_ARRAYS = re.compile(r"getelementptr i64, ptr %arrays, i64 (\d+)\n(%v\d+) = load")


@dataclass(eq=False)
class Fragment:
    """Single-entry, single-exit code. Nested lists in `lines` are insertion points."""

    name: str
    lines: list[Any]
    prologue: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        call = f"%{self.name}.done = call i1 @{self.name}({_PARAMETERS})"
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


def _spill_bytes(kind: str) -> int:
    return 8 * (int(kind[1:].partition(" ")[0]) if kind.startswith("<") else 1)


def link_fragments(
    main: Fragment, fragments: list[Fragment], type_of: Callable[[str], str]
) -> list[str]:
    """The definitions of `fragments`. `main`, which calls them, is changed to match."""
    users: defaultdict[str, set[Fragment]] = defaultdict(set)
    for fragment in (main, *fragments):
        fragment.lines = list(flattened(fragment.lines))
        for register in REGISTER.findall("\n".join(map(str, fragment.lines))):
            users[register].add(fragment)
    in_arena = {_defined(x): x.partition(" ")[2] for x in main.prologue if "ptr %arena," in x}
    _distribute_prologue(main, users)
    # The pointer to an input or output needs no spill, since `%arrays` holds it already.
    given = _READ_OF_ARRAYS.findall("\n".join(main.prologue))
    slots, nbytes = {register: f"%arrays, i64 {8 * int(field)}" for field, register in given}, 0
    stored = dict.fromkeys(x for x in users if len(users[x]) > 1 and x not in slots)
    for register in stored:
        slots[register] = f"%spills, i64 {nbytes}"
        nbytes += _spill_bytes(type_of(register))
    numbers, copies = itertools.count(1), itertools.count()

    def slot(register: str, lines: list[str]) -> str:
        pointer = f"%s{(number := next(numbers))}"
        if number % _SPILLS_PER_BLOCK == 0:
            lines.append(f'callbr void asm "", ""() to label {pointer}.on []\n{pointer[1:]}.on:')
        lines.append(f"{pointer} = getelementptr i8, ptr {slots[register]}")
        return pointer

    def with_spills(old: list[Any], own: set[str | None]) -> list[Any]:
        def local(found: re.Match[str]) -> str:
            if found[0] in in_arena and "call i1 @" in found.string:
                # Hundreds of pointers that live across calls would slow the register allocator.
                new.append(f"{(pointer := f'%a{next(copies)}')} {in_arena[found[0]]}")
                return pointer
            if found[0] in own or found[0] not in slots:
                return found[0]
            pointer = slot(found[0], new)
            new.append(f"{pointer}.value = load {type_of(found[0])}, ptr {pointer}, align 8")
            return f"{pointer}.value"

        new: list[Any] = []
        for line in old:
            line = REGISTER.sub(local, line) if isinstance(line, str) and "%" in line else line
            new.append(line)
            if (register := _defined(line)) and register in stored:
                pointer = slot(register, new)
                new.append(f"store {type_of(register)} {register}, ptr {pointer}, align 8")
        return new

    for fragment in (main, *fragments):
        own = set(map(_defined, [*fragment.prologue, *fragment.lines]))
        fragment.prologue, fragment.lines = (
            with_spills(lines, own) for lines in (fragment.prologue, fragment.lines)
        )
    main.prologue.insert(0, f"%spills = alloca [{nbytes} x i8], align 8")
    head = f"({_PARAMETERS}) nounwind"
    return [
        f"define internal i1 @{x.name}{head} {{\n{body_text(x.prologue, x.lines)}\n}}"
        for x in fragments
    ]


def _distribute_prologue(main: Fragment, users: dict[str, set[Fragment]]) -> None:
    """Sink each alloca into its only user, and rematerialise pointers into the arena."""
    prologue, main.prologue = main.prologue, []
    for line in prologue:
        register = _defined(line)
        needing = users.get(register or "", set())
        if register and ("ptr %arena," in line or (" alloca " in line and len(needing) == 1)):
            for fragment in users.pop(register, ()):
                fragment.prologue.append(line)
        else:
            main.prologue.append(line)
            needing.add(main)
