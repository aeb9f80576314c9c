"""When Python needs a value that is traced, the function is traced again with more done in Python.

A number among the arguments becomes static, or a loop is peeled or unrolled. Each restart adds to a
`Plan`, so there are few of them.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from xdsl.ir import BlockArgument, SSAValue

from pir.core.building.value import Value, handles
from pir.core.definition.inputs_outputs import Input
from pir.core.diagnostics.location import describe
from pir.core.ir.interfaces import LoopLike, RegionBranch
from pir.core.operation import Op, defining_op
from pir.dialects import pd_op
from pir.frontend.conversion.source import is_converted
from pir.frontend.guards.random_state import restore, state_of
from pir.frontend.heap.regions import Control

Site = tuple[int, ...]


class Retrace(BaseException):
    """Ends a trace whose plan has changed."""


@dataclass
class Plan:
    #: The positions of the numbers among the arguments that are static.
    fixed: set[int] = field(default_factory=set)
    #: The loops whose first iteration runs in Python.
    peeled: set[Site] = field(default_factory=set)
    #: The loops that run in Python, and why.
    unrolled: dict[Site, BaseException] = field(default_factory=dict)
    #: The lines at which a run has raised where Python would not, and with which error.
    unlike_python: Mapping[str, BaseException] = field(default_factory=dict)
    #: The ids of the outer arrays that the function writes, and so cannot compute on beforehand.
    written: set[int] = field(default_factory=set)

    #: Whether the arguments are traced with dynamic sizes, in place of those that they have.
    is_dynamic: bool = False

    # A restart must see the same world as the trace that it abandons.

    #: What each impure call gave.
    results: list[Any] = field(default_factory=list)
    _states: dict[int, tuple[Any, Any]] = field(default_factory=dict)
    _taken: dict[int, tuple[Any, list[Any]]] = field(default_factory=dict)

    @property
    def has_side_effects(self) -> bool:
        return bool(self.results or self._states or self._taken)

    def specialise(self) -> None:
        self.is_dynamic = False
        self.peeled.clear()
        self.unrolled.clear()

    def remember(self, *generators: Any) -> None:
        for generator in generators:
            if id(generator) not in self._states:
                self._states[id(generator)] = generator, state_of(generator)

    def rewind_generators(self) -> None:
        for generator, state in self._states.values():
            restore(generator, state)

    def resume(self, iterator: Any) -> Iterator[Any]:
        _, taken = self._taken.setdefault(id(iterator), (iterator, []))
        yield from taken[:]
        for item in iterator:
            taken.append(item)
            yield item


def current_site() -> Site:
    """Where the user's code is, with its callers, since each may give a loop other values."""
    frame: Any = sys._getframe(1)
    site: list[int] = []
    while frame:
        if is_converted(frame.f_code):
            site += frame.f_lasti, id(frame.f_code)
        frame = frame.f_back
    return tuple(reversed(site))


class Sources:
    """Where the values of one trace come from."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        #: The inputs that are numbers, with their positions, and those that are outer arrays.
        self.numbers: dict[SSAValue, int] = {}
        self.outer: set[SSAValue] = set()
        self.controls: dict[Op, Control] = {}
        #: A library may swallow `Retrace`, so this says so too.
        self.is_outdated = False
        #: False where a static argument would cost the program one of its feeds.
        self.may_prefer = True
        #: An error that no other plan avoids.
        self.final: BaseException | None = None

    def of(
        self, values: Iterable[Value], sizes: list[Op] | None = None
    ) -> tuple[set[int], list[Control]] | None:
        """The numbers and the loops that `values` depend on. None if they depend on an array.

        Given a list of `sizes`, the ops that only count an array are added to that instead.
        """
        numbers, loops, seen = set(), [], set()
        pending = [x.ssa for x in values]
        while pending:
            if (value := pending.pop()) in seen or value in self.outer:
                continue
            seen.add(value)
            if value in self.numbers:
                numbers.add(self.numbers[value])
            elif (op := defining_op(value)) is None or isinstance(op.definition, Input):
                return None
            elif sizes is not None and op.definition is pd_op.numel:
                sizes.append(op)
            elif not op.regions:
                pending += op.inputs
            elif op in self.controls:
                loops += [self.controls[op]] * op.implements(LoopLike)
                pending += _inputs(op, value) + [x.ssa for x in self.controls[op].inputs]
            else:
                return None
        return numbers, loops

    def are_from_sizes(self, values: Iterable[Value]) -> bool:
        """Whether Python would know `values`, had the arguments no dynamic sizes."""
        sizes: list[Op] = []
        found = self._plan.is_dynamic and self.of(values, sizes)
        return bool(found and sizes and not any(found))

    def specialise(self) -> NoReturn:
        self._plan.specialise()
        self.restart()

    def restart(self) -> NoReturn:
        self.is_outdated = True
        raise Retrace

    def prefer_static(self, values: Iterable[Value]) -> None:
        """Restarts if `values` are computed from the numbers among the arguments alone."""
        if self.may_prefer and self.numbers and (found := self.of(values)) and not found[1]:
            self._fix(found[0])

    def prefer_static_sizes(self, values: Iterable[Value]) -> None:
        """Restarts if arithmetic on integers among the arguments is part of `values`."""
        pending = [x.ssa for x in values] if self.may_prefer and self.numbers else []
        for value in pending:
            if value in self.numbers:
                self._fix({self.numbers[value]})
            op = Value.of(value).op
            if op and not op.regions and all(_is_integer(x) for x in op.inputs[:1]):
                pending += [x for x in op.inputs if _is_integer(x) and x not in pending]

    def prefer_unrolled(self, site: Site) -> None:
        if self.may_prefer and site not in self._plan.unrolled:
            self._plan.unrolled[site] = Retrace("it is faster unrolled")
            self.restart()

    def _fix(self, numbers: set[int]) -> None:
        if not numbers <= self._plan.fixed:
            self._plan.fixed |= numbers
            self.restart()

    def try_static(self, values: Iterable[Value], error: BaseException) -> None:
        """Restarts if another plan lets Python compute `values`."""
        if self.are_from_sizes(values := list(values)):
            self.specialise()
        if found := self.of(values):
            numbers, loops = found
            new = {loop.site: error for loop in loops if loop.site not in self._plan.unrolled}
            self._plan.unrolled |= new
            self._fix(numbers)
            if new:
                self.restart()

    def unroll_arithmetic(self, op: Op) -> None:
        """Restarts if `op` has failed on a loop's Python integers, which Python can take over."""
        error = self._plan.unlike_python.get(describe(op.location))
        if error and (found := self.of(handles(op.operands))) and found[1]:
            self.try_static(handles(op.operands), error)

    def require_static(self, values: Iterable[Value], error: BaseException) -> NoReturn:
        self.try_static(values, error)
        self.final = error
        raise error

    def give_way(self, controls: Sequence[Control], error: BaseException) -> None:
        """Restarts if Python can take over more of a loop or branch that could not be captured."""
        for control in controls if error is not self.final else ():
            if (found := self.of(control.inputs)) is None and not control.is_loop:
                continue
            for loop in [control] if control.is_loop or found is None else found[1]:
                self._peel(loop.site)
            if not control.is_loop:
                self.try_static(control.inputs, error)
            elif found is not None and control.site not in self._plan.unrolled:
                self._plan.unrolled[control.site] = error
                self.restart()

    def _peel(self, site: Site) -> None:
        plan = self._plan
        if site not in plan.peeled:
            # The loops inside it may have given way for the same cause.
            plan.peeled = {x for x in plan.peeled if x[: len(site)] != site} | {site}
            plan.unrolled = {x: y for x, y in plan.unrolled.items() if x[: len(site)] != site}
            self.restart()


def _is_integer(x: SSAValue) -> bool:
    return Value.of(x).ndim == 0 and Value.of(x).dtype.kind in "iu"


def _inputs(op: Op, value: Any) -> list[SSAValue]:
    if isinstance(value, BlockArgument) and not op.results:  # the body is still being traced
        return [op.operands[value.index + 1]]
    return RegionBranch.of(op).sources(value.index) + RegionBranch.of(op).conditions
