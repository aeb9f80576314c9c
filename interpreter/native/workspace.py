"""A native call's workspace: its arena, stacks and other blocks, kept for the next call."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import ClassVar
from weakref import WeakValueDictionary

import numpy as np

from pir.core.support.integer_math import rounded_up
from pir.interpreter import tape_limit
from pir.interpreter.native.parallel_autotuning import thresholds
from pir.lowering.codegen.native_code import NativeCode
from pir.lowering.codegen.tensors.arena import ALIGNMENT
from pir.lowering.codegen.tensors.workspace import (
    ARENA_FIELD,
    PARALLEL_THRESHOLD_FIELD,
    block_fields,
)

_FIRST_STACK_BYTES = 1 << 14
_GROWTH = 1.5  # of a block of temporaries
_LARGE = 1 << 25  # only the workspace that grew last is kept if it is larger than this
_MAX_KEPT = 1 << 30

# Unlike NumPy's resize, realloc neither copies nor touches the pages of a large block.
_realloc = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ("PyMem_RawRealloc", ctypes.pythonapi)
)
_free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyMem_RawFree", ctypes.pythonapi))


class _Block:
    """Aligned bytes that can change size."""

    _pointers: Sequence[int] = (0,)  # the last is the allocation
    address = nbytes = 0

    def resize(self, nbytes: int) -> None:
        old = self._pointers[-1]
        padding, pointers = self.address - old, [old]
        self._pointers = pointers
        # In one call, so that Ctrl-C cannot come between freeing a pointer and storing the next.
        pointers.extend(filter(None, map(_realloc, [old], [min(nbytes, 1 << 62) + ALIGNMENT])))
        if len(pointers) == 1:
            raise tape_limit.OutOfMemoryError(f"could not allocate {nbytes:,} bytes")
        moved = pointers[-1]
        self.address = rounded_up(moved, ALIGNMENT)
        if self.address != moved + padding:
            ctypes.memmove(self.address, moved + padding, min(self.nbytes, nbytes))
        self.nbytes = nbytes

    def __del__(self, free: object = _free) -> None:
        free(self._pointers[-1])  # type: ignore[operator]  # a global may be gone at exit


class Workspace:
    def __init__(self, code: NativeCode) -> None:
        self._code = code
        self._arena = _Block()
        self._stacks = [_Block() for _ in code.entry_bytes]
        self._temporaries = [_Block() for _ in range(code.temporary_blocks)]
        self.table = np.zeros(block_fields(len(self._stacks) + code.temporary_blocks)[0], np.int64)
        self.nbytes = 0
        self._resize(self._arena, code.arena_bytes, ARENA_FIELD)
        self._thresholds = thresholds(code.parallel_work)
        self.table[PARALLEL_THRESHOLD_FIELD], self.calls_until_review = next(self._thresholds)

    def review(self, seconds: float) -> None:
        """Given the time of the latest call, choose which loops run on threads in the next ones."""
        self.table[PARALLEL_THRESHOLD_FIELD], self.calls_until_review = self._thresholds.send(
            seconds
        )

    def _resize(self, block: _Block, nbytes: int, field: int) -> None:
        self.nbytes += nbytes - block.nbytes
        if self.nbytes > _LARGE:
            Pool.drop_idle(larger_than=_LARGE)
        block.resize(nbytes)
        self.table[field] = block.address

    def grow(self, number: int, wanted: int) -> None:
        """Give one block a capacity of at least `wanted`: entries of a stack, or else bytes."""
        address_field, capacity_field = block_fields(number)
        if number < len(self._stacks):
            block, capacity = self._stacks[number], self._stack_capacity(number, wanted)
            nbytes = capacity * self._code.entry_bytes[number]
        else:
            block = self._temporaries[number - len(self._stacks)]
            nbytes = capacity = max(wanted, int(block.nbytes * _GROWTH))
        self._resize(block, nbytes, address_field)
        self.table[capacity_field] = capacity

    def _stack_capacity(self, number: int, entries: int) -> int:
        stack, entry_bytes = self._stacks[number], self._code.entry_bytes[number]
        held, needed = sum(x.nbytes for x in self._stacks), entries * entry_bytes
        total = held - stack.nbytes + needed
        # Doubling, but leaving most of what is left to the other stacks.
        spare = (tape_limit.limit_for(total, held) - total) // (4 * len(self._stacks))
        return (needed + min(max(needed, _FIRST_STACK_BYTES), spare)) // entry_bytes


class Pool:
    """The idle workspaces of one kernel. A call takes one, so threads never share."""

    _all: ClassVar[WeakValueDictionary[int, Pool]] = WeakValueDictionary()  # by id

    def __init__(self, code: NativeCode) -> None:
        self._code = code
        self._idle: list[Workspace] = []
        self._all[id(self)] = self

    def take(self) -> Workspace:
        try:
            return self._idle.pop()
        except IndexError:
            return Workspace(self._code)

    def give_back(self, workspace: Workspace) -> None:
        if workspace.nbytes <= _MAX_KEPT:
            self._idle.append(workspace)

    @classmethod
    def drop_idle(cls, larger_than: int = -1) -> None:
        for pool in list(cls._all.values()):
            if any(workspace.nbytes > larger_than for workspace in tuple(pool._idle)):
                pool.clear()

    def clear(self) -> None:
        self._idle.clear()


tape_limit.listeners.append(Pool.drop_idle)
