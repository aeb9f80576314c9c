"""Collects the work on large tensors between two turns of control flow, and fuses it.

Statements gather into sweeps, which share every loop. Sweeps and matrix products then gather into
tilings, which share the outermost one.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection
from typing import Generic, Protocol, TypeVar

from pir.lowering.codegen.llvm.function import Function
from pir.lowering.codegen.schedule.loop_nests import Statement, Sweep
from pir.lowering.codegen.schedule.tasks import Task
from pir.lowering.codegen.schedule.tiling import Tiling
from pir.lowering.codegen.tensors.arena import Arena, Buffer

_LOOK_BACK = 8  # groups


class _Group(Protocol):
    touched: dict[Buffer, None]


Group = TypeVar("Group", bound=_Group)


class _Sequence(Generic[Group]):
    """Groups in an order that keeps every read and write of a buffer after the write before it."""

    def __init__(self) -> None:
        self.groups: list[Group] = []
        self._last_write: dict[Buffer, int] = {}
        self._last_touch: dict[Buffer, int] = {}

    def place(
        self,
        touched: Collection[Buffer],
        written: Collection[Buffer],
        join: Callable[[Group], bool],
        start: Callable[[], Group],
    ) -> None:
        """Have the first group that shares data, and that is not too early, `join` the work."""
        waits_for = [self._last_write.get(x, 0) for x in touched]
        waits_for += [self._last_touch.get(x, 0) for x in written]
        count = len(self.groups)
        for position in range(max(*waits_for, count - _LOOK_BACK), count):
            group = self.groups[position]
            if any(x in group.touched for x in touched) and join(group):
                break
        else:
            position = count
            self.groups.append(start())
        self._last_write.update(dict.fromkeys(written, position))
        self._last_touch.update({x: max(position, self._last_touch.get(x, 0)) for x in touched})


class Schedule:
    def __init__(self, fn: Function, arena: Arena) -> None:
        self._fn, self._arena = fn, arena
        self._tasks = _Sequence[Task]()
        fn.settle = self.emit

    def add_statement(self, statement: Statement) -> None:
        def join(task: Task) -> bool:
            if not (isinstance(task, Sweep) and task.accepts(statement)):
                return False
            task.add(statement)
            return True

        read, target = statement.source.buffers, statement.target.buffer
        self._place([*read, target], [target], join, lambda: Sweep(self._arena, statement))

    def add_task(self, task: Task) -> None:
        self._place(task.touched, task.written, lambda other: False, lambda: task)

    def _place(
        self,
        touched: Collection[Buffer],
        written: Collection[Buffer],
        join: Callable[[Task], bool],
        start: Callable[[], Task],
    ) -> None:
        self._tasks.place(touched, written, join, start)
        for buffer in touched:
            buffer.awaits_read = True
        for buffer in written:
            buffer.awaits_write = True

    def emit(self) -> None:
        if not (tasks := self._tasks.groups):
            return
        self._tasks, tilings = _Sequence[Task](), _Sequence[Tiling]()
        for task, private in zip(tasks, _private(tasks)):
            task.close(private)
            self._tile(tilings, task)
            for buffer in task.touched:
                buffer.awaits_read = buffer.awaits_write = False
        with self._fn.lanes(1), self._fn.aside():
            for tiling, private in zip(tilings.groups, _private(tilings.groups)):
                self._fn.may_end_chapter()
                tiling.emit(private)

    def _tile(self, tilings: _Sequence[Tiling], task: Task) -> None:
        def join(tiling: Tiling) -> bool:
            if accepted := tiling.accepts(task):
                tiling.add(task)
            return accepted

        tilings.place(task.touched, task.written, join, lambda: Tiling(self._fn, task))


def _private(groups: Collection[_Group]) -> list[set[Buffer]]:
    """For each group, the buffers that no other code reads or writes."""
    users = Counter(buffer for group in groups for buffer in group.touched)
    return [
        {x for x in group.touched if x.is_dead and not x.is_used and users[x] == 1}
        for group in groups
    ]
