"""The scheduler: defers the work on large tensors until control flow needs it, and fuses it.

Statements fuse into loop nests, which share every loop. Loop nests and matrix products then fuse
into tilings, which share only the outermost loop.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from typing import Generic, TypeVar

from pir.lowering.codegen.llvm.function import Function
from pir.lowering.codegen.schedule.loop_nests import LoopNest, Statement
from pir.lowering.codegen.schedule.tasks import Task
from pir.lowering.codegen.schedule.tiling import Tiling
from pir.lowering.codegen.tensors.arena import Arena, Buffer

_LOOK_BACK = 8  # how many of the latest groups new work may join

Group = TypeVar("Group", Task, Tiling)


class _Sequence(Generic[Group]):
    """Fusion groups, in an order that respects the dependences between them."""

    def __init__(self) -> None:
        self.groups: list[Group] = []
        self._last_write: dict[Buffer, int] = {}
        self._last_touch: dict[Buffer, int] = {}

    def add(self, new: Group) -> None:
        """Fuse `new` into the first legal group that shares data with it, or else append it."""
        waits_for = [self._last_write.get(x, 0) for x in new.touched]
        waits_for += [self._last_touch.get(x, 0) for x in new.written]
        count = len(self.groups)
        for position in range(max(*waits_for, count - _LOOK_BACK), count):
            group = self.groups[position]
            if any(x in group.touched for x in new.touched) and group.try_fuse(new):
                break
        else:
            position = count
            self.groups.append(new)
        self._last_write.update(dict.fromkeys(new.written, position))
        self._last_touch.update({x: max(position, self._last_touch.get(x, 0)) for x in new.touched})


class Schedule:
    def __init__(self, fn: Function, arena: Arena) -> None:
        self._fn, self._arena = fn, arena
        self._tasks = _Sequence[Task]()
        fn.flush = self.emit

    def add_statement(self, statement: Statement) -> None:
        self.add_task(LoopNest(self._arena, statement))

    def add_task(self, task: Task) -> None:
        self._tasks.add(task)
        for buffer in task.touched:
            buffer.has_pending_read = True
        for buffer in task.written:
            buffer.has_pending_write = True

    def emit(self) -> None:
        if tasks := self._tasks.groups:
            self._emit(tasks)
        self._arena.allocate_waiting()

    def _emit(self, tasks: list[Task]) -> None:
        self._tasks, tilings = _Sequence[Task](), _Sequence[Tiling]()
        for task, private in zip(tasks, _private(tasks)):
            task.close(private)
            tilings.add(Tiling(self._fn, task))
            for buffer in task.touched:
                buffer.has_pending_read = buffer.has_pending_write = False
        with self._fn.lanes(1), self._fn.isolated():
            for tiling, private in zip(tilings.groups, _private(tilings.groups)):
                self._fn.maybe_split()
                tiling.emit(private)


def _private(groups: Collection[Group]) -> list[set[Buffer]]:
    """For each group, the buffers that no other code reads or writes."""
    users = Counter(buffer for group in groups for buffer in group.touched)
    return [
        {x for x in group.touched if x.is_dead and not x.is_used and users[x] == 1}
        for group in groups
    ]
