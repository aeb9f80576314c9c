"""Python's `for` and `while` as one `pd_op.while`, whose variables are found by tracing the body.

The body is traced until what it leaves in each location fits what it was given there. Arrays need
no second trace: they become block arguments when they are first read.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from operator import length_hint
from typing import Any, NoReturn

from pir.core.building.builder import current_builder
from pir.core.building.value import Value, handles
from pir.core.diagnostics.errors import TracedValueError, account_of
from pir.core.ir.traits import Trait
from pir.core.operation import Op, add_results, erase, ops_of, replace_uses, suggest_name
from pir.core.support.interception import on_values, thread
from pir.dialects import cf, pd_op
from pir.dialects.pd_op.elementwise.python_numbers import bound_of_counter
from pir.frontend.guards.reachable import iterators_in
from pir.frontend.heap.locations import NO_RESULT, Location
from pir.frontend.heap.regions import Control, Region, Storage, Unknown
from pir.frontend.runtime.branches import (
    MAX_ATTEMPTS,
    assign,
    building,
    choose,
    giving_way,
    negation,
    run_until_raise,
    truth,
    write_back,
)
from pir.frontend.runtime.sequences import as_counted, iterate
from pir.frontend.tracers.boundary import lower, present, seen
from pir.frontend.tracers.growing_lists import GrowingList
from pir.frontend.tracers.merging import (
    FLAG,
    INDEX,
    Elements,
    Leaf,
    Merge,
    Number,
    Pair,
    Same,
    flags_of,
    is_number,
    links_of,
    needs_flag,
    require_present,
    tracer_for,
    type_of,
    value_of,
)
from pir.frontend.tracers.retracing import Site, current_site
from pir.frontend.tracers.session import OuterWriteError, current
from pir.frontend.tracers.tracer import Array, Scalar, refuse

_MAX_UNROLLED = 20_000  # iterations that build ops; more would take minutes to compile
_MAX_GUARDED = 2_000  # the same, where each is in a branch and there may be no end to them
_MAX_UNROLLED_ITEMS = 16  # so short a list is mostly used as a tuple, and should stay a plain one
_MAX_FUSED_OPS, _MIN_FUSED_SIZE = 128, 4096  # Horner's rule on 10**6 values: 5x, its gradient 30x


@contextmanager
def checkpoints(count: int) -> Iterator[None]:
    """The gradient of each loop directly inside keeps about `count` states.

    It recomputes the others. Outside a trace it does nothing.
    """
    pd_op.while_.check_checkpoints(count)
    if (session := thread.session) is None:
        yield
        return
    outer, session.checkpoints = session.checkpoints, count
    try:
        yield
    finally:
        session.checkpoints = outer


@dataclass
class _Memo:
    """What a loop carried, for the next trace of the loop around it.

    Without it, each level of a nest would double the number of traces.
    """

    kinds: dict[Any, Number | Elements] = field(default_factory=dict)
    #: The pairs that needed a flag, with each older storage by its place among those linked.
    pairs: list[tuple[int, int]] = field(default_factory=list)
    inner: dict[tuple[Site, int], _Memo] = field(default_factory=dict)
    visits: Counter[Site] = field(default_factory=Counter)

    def keep(self, pairs: dict[Pair, bool], ends: list[Any]) -> None:
        flagged = (pair for pair, has_flag in pairs.items() if has_flag and pair[1] in ends)
        self.pairs = [(ends.index(a), ends.index(b)) for a, b in flagged]

    def recall(self, leaves: Sequence[Leaf], ends: list[Any]) -> dict[Pair, bool]:
        """A pair too many does no harm: its flag is never set."""
        types = [x.type if type(x) is Storage else leaves[x][0].type for x in ends]
        known = ((a, b) for a, b in self.pairs if b < len(ends) and type(ends[a]) is int)
        return {(ends[a], ends[b]): True for a, b in known if types[a] == types[b]}

    def of(self, site: Site) -> _Memo:
        self.visits[site] += 1
        return self.inner.setdefault((site, self.visits[site]), _Memo())


@dataclass
class _Loop:
    site: Site
    #: The condition on entry.
    first: Any
    #: Traces one iteration from the counter, and gives the next condition and the next counter.
    iterate: Callable[[Any], tuple[Any, Any]]
    live: Sequence[Location]
    dead: Sequence[Location]
    #: The bounds of the counter, if it has one, and whether it always gets to the second.
    bounds: Sequence[Any] = ()
    runs_out: bool = False

    @on_values
    def build(self) -> None:
        session = current()
        inputs = [x.read() for x in (self.first, *self.bounds) if isinstance(x, Scalar)]
        self._control = Control(self.site, True, inputs)
        if self.bounds and type(self.first) is Scalar and session.sources.are_from_sizes(inputs):
            # Invariants can leave a loop that is sure to run. Otherwise exact code takes the call.
            pd_op.check_count(inputs[1], inputs[0], problem="the loop makes no iteration")
            self.first = True
        outer = self._checkpoints, outer_memo = session.checkpoints, session.loop_memo
        memo = outer_memo.of(self.site) if outer_memo else _Memo()
        session.checkpoints, session.loop_memo = None, memo
        # Numbers that the body assigns are traced from the start: it may divide by one that is 0.
        guesses = {x: _guess(x.get(), memo.kinds.get(str(x))) for x in self.live}
        guesses |= {
            x: _guess(x.get(), kind) for x, kind in memo.kinds.items() if type(x) is not str
        }
        self._kinds = {x: kind for x, kind in guesses.items() if kind}
        self._pairs: dict[Pair, bool] = {}
        try:
            with giving_way(self._control):
                if not any(self._attempt(memo) for _ in range(MAX_ATTEMPTS)):
                    raise TracedValueError(
                        "what this loop changes is different in each iteration",
                        hint="keep its state in arrays and numbers",
                    )
        finally:
            session.checkpoints, session.loop_memo = outer
        for location, kind in self._kinds.items():
            if type(kind) in (Number, Elements):
                memo.kinds[str(location) if location in self.live else location] = kind

    def _attempt(self, memo: _Memo) -> bool:
        session, control, kinds = current(), self._control, self._kinds
        memo.visits.clear()
        merge = Merge([control], before := Region(session.region))
        starts = merge.leaves(kinds.values(), [session.read(x, x.get()) for x in kinds])
        links = links_of(starts, before)
        arrays = [k for k, (kind, _) in enumerate(starts) if type(kind) is Elements]
        ends_of_links = [*arrays, *dict.fromkeys(x for _, x in links if type(x) is Storage)]
        pairs = needs_flag(links, known=memo.recall(starts, ends_of_links) | self._pairs)
        starts += [*flags_of(pairs, links), *((INDEX, x) for x in self.bounds[:1])]
        values = [value_of(*leaf) for leaf in starts]
        loop = pd_op.while_(value_of(FLAG, self.first), [], checkpoints=self._checkpoints)
        session.sources.controls[loop.op] = control
        region = Region(session.region, loop.op, control)

        with building(region, loop.body):
            args = [region.add_argument(x, type_of(kind)) for (kind, _), x in zip(starts, values)]
            tracers = [tracer_for(kind, x) for (kind, _), x in zip(starts, args)]
            counter = tracers.pop() if self.bounds else None
            if self.bounds:
                args[-1].bound = bound_of_counter(*lower(self.bounds))
            heads = merge.rebuild(kinds, tracers, pairs)
            try:
                for variable in self.live:
                    session.will_write(variable)
                assign(heads, self.dead)
                outcome, raises = run_until_raise(lambda: self.iterate(counter))
            finally:
                ends = region.undo()
            again, following = (False, counter) if raises else outcome
            heads |= {
                x: y for x, y in region.saved.items() if x not in heads and x not in self.dead
            }
            nexts = self._next_leaves(region, heads, heads if raises else ends, pairs)
            is_done = nexts is not None and not region.needs_retry and self._lists_fit(region)
            if is_done and nexts is not None:
                nexts += [(INDEX, following)] * bool(self.bounds)
                storages, values = self._yield(loop.op, region, again, nexts)
        region.close()
        if not is_done or nexts is None:
            erase(loop.op)
            return False

        if self._fuses_if_unrolled(loop.op):
            session.sources.prefer_unrolled(self.site)
        memo.keep(pairs, ends_of_links)
        write_back(storages, values)
        results: list[Any] = []
        for (kind, x), result in zip(nexts[: len(tracers)], loop.results):
            is_known = self.first is True and type(x) is bool and kind == FLAG
            results.append(x if is_known else tracer_for(kind, result))
        assign(merge.rebuild(kinds, results, pairs), self.dead)
        return True

    def _fuses_if_unrolled(self, loop: Op) -> bool:
        """A few elementwise steps on large arrays then make one pass, and need no tape."""
        if self._control.inputs or not self.runs_out or self._checkpoints:
            return False
        count, ops = self.bounds[1] - self.bounds[0], ops_of(loop.blocks[0])
        large = [
            op
            for op in ops
            if any(getattr(x.type, "size", 0) >= _MIN_FUSED_SIZE for x in op.results)
        ]
        is_short = count * len(large) <= _MAX_FUSED_OPS and not any(op.regions for op in ops)
        return bool(large) and is_short and all(op.has(Trait.ELEMENTWISE) for op in large)

    def _next_leaves(
        self, region: Region, heads: dict[Location, Any], ends: dict[Location, Any], pairs: Any
    ) -> list[Leaf] | None:
        """What the body yields, or None if the loop carries more than was assumed."""
        merge, kinds = Merge([self._control], region, region.saved), {}
        for location, head in heads.items():
            require_present(location, head, ends[location])
            kind = merge.join(head, ends[location], is_yielded=location in self._kinds)
            is_first_result = head is NO_RESULT and ends[location] is not NO_RESULT
            if type(kind) is not Same or is_first_result or location in self._kinds:
                kinds[location] = kind
        if kinds != self._kinds:
            self._kinds, self._pairs = kinds, {}
            return None
        leaves = merge.leaves(kinds.values(), [ends[x] for x in kinds])
        self._pairs = needs_flag(links := links_of(leaves, region), known=pairs)
        return leaves + flags_of(pairs, links) if self._pairs == pairs else None

    def _lists_fit(self, region: Region) -> bool:
        traced = [x.value for x in self.bounds if isinstance(x, Scalar)]
        if traced and any(region.appended.values()):
            current().sources.prefer_static(traced)
        most = math.inf if traced or not self.bounds else self.bounds[1] - self.bounds[0]
        retries = []
        for items, count in region.appended.items():
            is_exact = self.runs_out and not traced and items not in region.may_append_fewer
            retries.append(items.finish(region, count and count * most, is_exact or not count))
        return not any(retries)

    def _yield(
        self, op: Op, region: Region, again: Any, nexts: Sequence[Leaf]
    ) -> tuple[list[Storage], list[Any]]:
        """Ends the body. Gives the storages that it changes, and what they hold after the loop."""
        values = [value_of(FLAG, again), *(value_of(*leaf) for leaf in nexts)]
        ends = {x: region.unknown(x) or region.read(x) for x in region.changed()}
        for storage, end in ends.items():
            if type(end) is Unknown and storage in region.arguments:
                refuse(end)
            if type(end) is not Unknown and storage not in region.arguments:
                start = region.carry(storage)
                ends[storage] = start if type(start) is Unknown else end
        (body,) = op.blocks
        for storage, argument in reversed(region.arguments.items()):
            if storage not in ends:  # it is only read
                position = argument.ssa.index + 1  # type: ignore[attr-defined]
                start = op.operands[position]
                values = [Value.of(start) if x is argument else x for x in values]
                ends = {k: Value.of(start) if x is argument else x for k, x in ends.items()}
                replace_uses(argument.ssa, start)
                op.operands = [*op.operands[:position], *op.operands[position + 1 :]]
                body.erase_arg(body.args[position - 1])
        carried = [x for x in region.arguments if x in ends]
        results = handles(add_results(op, body.arg_types))
        for variable, result in zip(body.args, op.results):
            suggest_name(result, variable.name_hint)
        cf.yield_([*values, *(ends[x] for x in carried)])
        ends |= zip(carried, results[len(nexts) :])
        return list(ends), list(ends.values())


def _guess(start: Any, earlier: Any) -> Number | Elements | None:
    if is_number(start) and (kind := Number.of(start)):
        return kind.joined(earlier) if type(earlier) is Number else kind
    if type(start) is Array and type(earlier) is Elements and start.dtype == earlier.type.dtype:
        return (
            earlier if earlier.type.accepts(earlier.type.with_shape(start.static_shape)) else None
        )
    return None


def for_(
    items: Any,
    stop: Location | None,
    body: Callable[[Any], None],
    live: Sequence[Location],
    dead: Sequence[Location],
    is_comprehension: bool,
) -> None:
    """`stop` is the flag that `break` and `return` set."""
    session, site = current(), current_site()
    reason = session.plan.unrolled.get(site)

    def goes_on() -> Any:
        return True if stop is None else negation(stop.get())

    def unless_stopped(run: Callable[[], None]) -> None:
        def resumed() -> None:
            if stop is not None:
                stop.set(False)
            run()

        choose(goes_on(), resumed, lambda: None, live, dead)

    def unroll(elements: Iterable[Any], count: int = 0) -> None:
        limit, again = _Limit(reason, count), True
        for element in _ahead_of_break(elements, lambda: again is not True):
            unless_stopped(partial(body, element))
            if type(items) is list and type(now := seen(items)) is GrowingList:
                now.refuse_growth()
            if (again := goes_on()) is False:
                return
            limit.step(is_endless=again is not True and not length_hint(elements) and not count)

    if (counted := as_counted(items)) is None:
        return unroll(iterate(items))
    start, end = counted.start, counted.stop
    if traced := [x.value for x in (start, end) if isinstance(x, Scalar)]:
        if reason:
            session.sources.try_static(traced, reason)
    elif reason or end - start <= (_MAX_UNROLLED_ITEMS if is_comprehension else 1):
        is_list = type(present(items)) is GrowingList  # which may grow meanwhile
        return unroll(iterate(items if is_list else counted), end - start)

    def iteration(counter: Any) -> tuple[Any, Any]:
        if stop is not None:
            stop.set(False)
        body(counted.item(counter))
        following = counter + 1
        again = following < end
        return again if goes_on() is True else again & goes_on(), following

    def roll(first: Any) -> None:
        _Loop(site, truth(first < end), iteration, live, dead, (first, end), stop is None).build()

    def peeled() -> None:
        body(counted.item(start))
        unless_stopped(lambda: roll(start + 1))

    if site in session.plan.peeled:
        choose(truth(start < end), peeled, lambda: None, live, dead)
    else:
        roll(start)


def _ahead_of_break(elements: Iterable[Any], may_have_stopped: Callable[[], bool]) -> Iterator[Any]:
    """Python takes each item even after a traced `break`, so nothing may be able to tell."""
    session, iterator, end = current(), iter(elements), object()

    def refuse_iterator(what: str) -> NoReturn:
        raise TracedValueError(
            f"a loop that may stop early on a traced value takes its items from {what}",
            hint="loop over a range, a list or an array, and do the iterator's work in the body",
        )

    while not may_have_stopped():
        if (element := next(iterator, end)) is end:
            return
        yield element
    if any(map(session.is_named, iterators_in(iterator))):
        refuse_iterator("an iterator that can be used again")
    while True:
        effects = session.effects
        try:
            with session.inside(Region(session.region)):
                element = next(iterator, end)
        except OuterWriteError:
            effects = -1
        if effects != session.effects:
            refuse_iterator("a generator that writes or prints")
        if element is end:
            return
        yield element


def while_(
    test: Callable[[], Any],
    body: Callable[[], None],
    live: Sequence[Location],
    dead: Sequence[Location],
) -> None:
    session, site = current(), current_site()
    reason = session.plan.unrolled.get(site)

    def iteration(counter: None) -> tuple[Any, None]:
        body()
        return test(), None

    def roll(first: Any) -> None:
        if first is not False:
            _Loop(site, first, iteration, live, dead).build()

    def peeled() -> None:
        body()
        roll(test())

    first, limit = test(), _Limit(reason)
    while reason and first is True:
        body()
        limit.step()
        first = test()
    if reason and first is not False:
        session.sources.try_static([first.read()], reason)
    if site in session.plan.peeled:
        choose(first, peeled, lambda: None, live, dead)
    else:
        roll(first)


class _Limit:
    """Refuses a loop that had to be unrolled, once it is clear that it builds too many ops."""

    def __init__(self, reason: BaseException | None, count: int = 0) -> None:
        self._reason, self._count, self._building = reason, count, 0
        self._latest = current_builder().latest_op

    def step(self, is_endless: bool = False) -> None:
        """It may be endless if only a traced `break` can stop an iterator of unknown length."""
        before, self._latest = self._latest, current_builder().latest_op
        self._building += before is not self._latest
        is_long = self._building > 2 and self._count > _MAX_UNROLLED and self._reason
        limit = _MAX_GUARDED if is_endless else _MAX_UNROLLED if self._reason else math.inf
        if is_long or self._building > limit:
            most = min(limit, _MAX_UNROLLED)
            error = TracedValueError(
                f"this loop must run in Python, where it makes over {most:,} iterations",
                *([account_of(self._reason)] if isinstance(self._reason, Exception) else []),
                hint="loop over a range or an array, and keep the state in arrays and numbers",
            )
            current().sources.final = error
            raise error
