"""The outer names that a function's bytecode mentions, such as `W` or `config.sizes[0]`."""

from __future__ import annotations

import dis
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from types import CodeType
from typing import Any, NamedTuple

_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_GLOBALS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_CELLS = ("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")


class Step(NamedTuple):
    """`.key`, or `[key]`."""

    is_attribute: bool
    key: Any


class Mention(NamedTuple):
    scope: str  # "global", "local" or "module"
    name: str
    steps: tuple[Step, ...]
    #: The source span of the operator or call that receives the value.
    receiver: dis.Positions | None = None
    offset: int = 0


@lru_cache(maxsize=1024)
def mentions(code: CodeType) -> list[Mention]:
    """Those of `code` itself, not of the functions defined in it."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    found = []
    for position, instruction in enumerate(instructions):
        opname, name = instruction.opname, instruction.argval
        if opname == "IMPORT_NAME":
            dots = "." * instructions[position - 2].argval
            imported = {name, name.partition(".")[0]}
            found += [Mention("module", dots + each, ()) for each in imported]
        elif opname in (*_GLOBALS, *_CELLS) or "LOAD_FAST" in opname:
            *others, name = name if isinstance(name, tuple) else [name]  # two may share one
            found += [Mention("local", each, ()) for each in others]
            steps, last = _steps(instructions, position)
            scope = "global" if opname in _GLOBALS else "local"
            receiver = _receiver(instructions, last)
            found.append(Mention(scope, name, steps, receiver, instruction.offset))
    return found


def _steps(instructions: Sequence[dis.Instruction], last: int) -> tuple[tuple[Step, ...], int]:
    steps = []
    while len(ahead := instructions[last + 1 : last + 3]) == 2:
        first, second = ahead
        if first.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            steps.append(Step(True, first.argval))
            last += 1
        elif first.opname in _CONSTANTS and (
            second.opname == "BINARY_SUBSCR" or second.argrepr == "[]"
        ):
            steps.append(Step(False, first.argval))
            last += 2
        else:
            break
    return tuple(steps), last


def _receiver(instructions: Sequence[dis.Instruction], last: int) -> dis.Positions | None:
    inner = instructions[last].positions
    if inner is None or None in inner:
        return None
    for position in range(last + 1, len(instructions)):
        outer = instructions[position].positions
        if outer is not None and None not in outer and outer != inner and _spans(outer, inner):
            return outer
    return None


def _spans(outer: Any, inner: Any) -> bool:
    starts_before = (outer.lineno, outer.col_offset) <= (inner.lineno, inner.col_offset)
    outer_end, inner_end = ((span.end_lineno, span.end_col_offset) for span in (outer, inner))
    return bool(starts_before and outer_end >= inner_end)


def span_at(code: CodeType, offset: int) -> dis.Positions:
    """The source span of the instruction that a frame is at."""
    return dis.Positions(*next(islice(code.co_positions(), offset // 2, None)))
