"""Proof that all a function did with an outer array was to hand it to pir.

Only then can the array be an input, whose contents may change without another trace. One line may
run for a traced value and again for a NumPy array, so each time that it runs is followed.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any, TypeAlias, cast

import numpy as np

from pir.core.ir.types import Array
from pir.core.support.dlpack import is_cupy_array
from pir.frontend.guards.bytecode_references import Mention, span_at

# Where code loads an array by name: the id of the code object, and an offset in it.
Site: TypeAlias = tuple[int, int]


def owner_of(array: Array) -> Array:
    while isinstance(array.base, np.ndarray) or is_cupy_array(array.base):
        array = cast(Array, array.base)
    return array


class Handovers:
    def __init__(self) -> None:
        # By code and offset: the span of what receives the array, and the owners that it may have.
        self._sites: defaultdict[int, dict[int, tuple[Any, set[int]]]] = defaultdict(dict)
        self._loaded: set[Site] = set()
        self._handed: set[Site] = set()
        self._kept: set[Site] = set()

    def expect(self, code: CodeType, mention: Mention, array: Array) -> Site:
        _, owners = self._sites[id(code)].setdefault(mention.offset, (mention.receiver, set()))
        owners.add(id(owner_of(array)))
        return id(code), mention.offset

    @contextmanager
    def followed(self) -> Iterator[None]:
        """A debugger keeps Python's trace hook, and then nothing is proved."""
        if not self._sites or sys.gettrace():
            yield
            return
        sys._getframe().f_trace_opcodes = True  # Python 3.12 must see this before the hook
        sys.settrace(hook := self._on_call)
        try:
            yield
        finally:
            if sys.gettrace() is hook:
                sys.settrace(None)
            else:
                self._handed.clear()

    def _on_call(self, frame: FrameType, event: str, arg: Any) -> Any:
        if id(frame.f_code) not in self._sites:
            return None
        frame.f_trace, frame.f_trace_opcodes = self._on_instruction, True
        return self._on_instruction

    def _on_instruction(self, frame: FrameType, event: str, arg: Any) -> Any:
        if event == "opcode" and frame.f_lasti in self._sites[id(frame.f_code)]:
            site = id(frame.f_code), frame.f_lasti
            (self._kept if site in self._loaded else self._loaded).add(site)
        return self._on_instruction

    def receive(self, frame: FrameType, array: Array) -> None:
        """pir got `array` from the operator or call that `frame` is at."""
        code, span = id(frame.f_code), span_at(frame.f_code, frame.f_lasti)
        sources = {
            (code, offset)
            for offset, (receiver, owners) in self._sites.get(code, {}).items()
            if receiver == span and id(owner_of(array)) in owners
        }
        if len(sources := sources & self._loaded) == 1:
            self._loaded -= sources
            self._handed |= sources

    def proved(self) -> set[Site]:
        return self._handed - self._loaded - self._kept
