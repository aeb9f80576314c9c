"""When a traced program no longer stands for its function.

A guard is for one set of static objects, so threads that compile for different ones stay apart.
"""

from __future__ import annotations

from collections.abc import Collection

from pir.frontend.guards.captured_state import CapturedState


class Guard:
    """`holds()` tells whether all that a trace could read is as the trace left it."""

    def __init__(self, before: CapturedState) -> None:
        self._roots, self._proved = before.roots, before.handovers.proved()
        after = CapturedState(*self._roots)
        self.drawn_from = after.generators_moved_since(before)
        self.holds = after.guard(self._proved, self.drawn_from)
        #: Equal for guards that watch the same.
        self.subject = set(map(id, self._roots)), self._proved, set(map(id, self.drawn_from))

    def renew(self) -> None:
        self.holds = CapturedState(*self._roots).guard(self._proved, self.drawn_from)


def guard_for(before: CapturedState, others: Collection[Guard]) -> Guard:
    """For a trace that has just ended. When it began, the `others` of its function held.

    What the function itself changes, such as a count of its calls, does not break them.
    """
    guard = Guard(before)
    broken = [other for other in others if not other.holds()]
    if broken and (guard.drawn_from or not before.guard(before.handovers.proved(), ())()):
        for other in broken:
            other.renew()
    for other in others:
        if other.subject == guard.subject and other.holds():
            other.holds = guard.holds  # it may keep copies of large arrays, so versions share it
            return other
    return guard
