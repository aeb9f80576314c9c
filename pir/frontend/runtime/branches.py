"""Python's `if`, `and`, `or` and conditional expressions on a traced value, as a `pd_op.if`.

Each arm is traced from the same state, and what it wrote is undone. Then the two ends are merged.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from xdsl.ir import Block

from pir.core.building.builder import Builder, derived_at
from pir.core.building.value import Value, handles
from pir.core.diagnostics.errors import Error, TracedValueError
from pir.core.diagnostics.location import raised_location
from pir.core.ir.types import BOOL, DYNAMIC
from pir.core.operation import Op, add_results, erase, move_before, ops_of
from pir.core.support.interception import on_values
from pir.dialects import cf, pd_op
from pir.frontend.heap.locations import UNBOUND, Location
from pir.frontend.heap.regions import Control, Region, Storage, Unknown
from pir.frontend.runtime.messages import is_raised_by_user, raise_later
from pir.frontend.tracers.alternatives import Maybe
from pir.frontend.tracers.boundary import lift, present, python_number, running_users_code
from pir.frontend.tracers.growing_lists import GrowingList
from pir.frontend.tracers.merging import (
    Merge,
    Number,
    flags_of,
    links_of,
    needs_flag,
    require_present,
    tracer_for,
    type_of,
    value_of,
)
from pir.frontend.tracers.retracing import current_site
from pir.frontend.tracers.session import current
from pir.frontend.tracers.tracer import Scalar, Tracer

Arm = Callable[[], Any]
MAX_ATTEMPTS = 50  # traces of one loop or branch
_RESULT = "the result"
_TRIVIAL = (pd_op.full, pd_op.assign, pd_op.cast)


def truth(x: Any) -> Any:
    """`bool(x)`, which is traced if `x` is."""
    if type(x) is Maybe:
        return choose(Scalar(x.flag), lambda: truth(x.value), lambda: False)
    if type(x) is GrowingList:
        return truth(x.length())
    x = present(x)
    if not isinstance(x, Tracer) or x.is_constant:
        return x if type(x) is bool else current().call(bool, x)
    if any(size not in (1, DYNAMIC) for size in x.static_shape):
        raise AmbiguousError(
            f"the truth of an array of shape {list(x.static_shape)} is ambiguous",
            hint="reduce it with any() or all(), or choose for each element with np.where",
        )
    if x.ndim:
        x = lift(on_values(pd_op.reshape)(x.read(), ()))
    return x if type(x) is Scalar and x.dtype == BOOL else python_number(x, BOOL)


def negation(x: Any) -> Any:
    if type(x := truth(x)) is bool:
        return not x
    return python_number(lift(on_values(pd_op.logical_not)(x.read())))


class AmbiguousError(TracedValueError, ValueError):
    """NumPy would refuse it too."""


@contextmanager
def giving_way(control: Control) -> Iterator[None]:
    """If the loop or branch cannot be captured, Python may be able to run it."""
    session = current()
    try:
        yield
    except Exception as error:
        session.sources.give_way([control], error)
        session.failure = error
        raise


@contextmanager
def building(region: Region, block: Block) -> Iterator[None]:
    with current().inside(region), Builder(block):
        yield


def run_until_raise(run: Arm) -> tuple[Any, bool]:
    """Its result, and whether it ends in a `raise`, which becomes an op."""
    session = current()
    try:
        with running_users_code():
            return run(), False
    except Exception as error:
        is_pythons = isinstance(error, LookupError | ArithmeticError) and not isinstance(
            error, Error
        )
        if not (is_pythons or is_raised_by_user(error)) or error is session.failure:
            raise
        with running_users_code():
            is_caught = any(isinstance(error, caught()) for caught in session.handlers)
        with derived_at(raised_location(error)):
            if is_caught or session.finalisers:
                raise TracedValueError(
                    f"whether this {type(error).__name__} is raised depends on traced values, "
                    "so it cannot pass through `except` or `finally`",
                    hint="test the condition with `if` instead",
                ) from None
            raise_later(error)
        return None, True


@dataclass
class _Path:
    block: Block
    region: Region
    result: Any = None
    raises: bool = False
    ends: dict[Location, Any] = field(default_factory=dict)

    def trace(self, arm: Arm, variables: Sequence[Location]) -> None:
        with building(self.region, self.block):
            try:
                for variable in variables:
                    current().will_write(variable)
                self.result, self.raises = run_until_raise(arm)
            finally:
                self.ends = self.region.undo()
                self.region.close()


def choose(
    test: Any, yes: Arm, no: Arm, live: Sequence[Location] = (), dead: Sequence[Location] = ()
) -> Any:
    """`yes() if test else no()`. Of the variables that they assign, the `dead` are never read."""
    if type(test) is bool:
        return yes() if test else no()
    session, condition = current(), test.read()
    if (
        condition.ssa in session.sources.numbers
    ):  # a flag has two values, so it may as well be static
        session.sources.prefer_static([condition])
    control = Control(current_site(), False, [condition])
    with giving_way(control):
        outcome = _branch(control, (yes, no), live, dead)
    # If one arm raises, the program goes on only through the other.
    return outcome[0] if isinstance(outcome, tuple) else outcome()


@on_values
def _branch(
    control: Control, arms: Sequence[Arm], live: Sequence[Location], dead: Sequence[Location]
) -> tuple[Any] | Arm:
    session = current()
    for _ in range(MAX_ATTEMPTS):
        op = pd_op.if_(control.inputs[0]).op
        session.sources.controls[op] = control
        paths = [_Path(block, Region(session.region, op, control)) for block in op.blocks]
        for path, arm, other in zip(paths, arms, arms[::-1]):
            path.trace(arm, [*live, *dead])
            if path.raises:
                _keep_only(op, path, paths)
                return other
        regions = [path.region for path in paths]
        if not (any(x.needs_retry for x in regions) or _lists_need_retry(regions)):
            return (_merge(op, control, paths, dead),)
        erase(op)
    raise TracedValueError(
        "the lists that this branch changes do not settle on one kind and size",
        hint="keep the items in an array, beside a count of them",
    )


def _keep_only(op: Op, raising: _Path, paths: Sequence[_Path]) -> None:
    for path in paths:
        for inner in ops_of(path.block)[::-1] if path is not raising else ():
            erase(inner)
        with Builder(path.block):
            cf.yield_()


def _lists_need_retry(regions: Sequence[Region]) -> bool:
    first, second = regions
    retries = []
    for items in {**first.appended, **second.appended}:
        counts = first.appended[items], second.appended[items]
        is_exact = counts[0] == counts[1] and not any(items in x.may_append_fewer for x in regions)
        retries.append(items.finish(first, max(counts), is_exact))
    return any(retries)


def _merge(op: Op, control: Control, paths: Sequence[_Path], dead: Sequence[Location]) -> Any:
    session, regions = current(), [path.region for path in paths]
    locations = [x for x in {**paths[0].ends, **paths[1].ends} if x not in dead]
    befores = {x: x.get() for x in locations}
    for location, before in befores.items():
        if not all(location in path.ends for path in paths):
            session.read(location, before)
    ends = [[path.result, *({**befores, **path.ends}[x] for x in locations)] for path in paths]
    for location, *both in zip(locations, ends[0][1:], ends[1][1:]):
        require_present(location, *both)
    merge = Merge([control], regions[0], locations)
    kinds = dict(zip([_RESULT, *locations], map(merge.join, *ends)))
    leaves = [merge.leaves(kinds.values(), end) for end in ends]
    promotes = (
        type(kind) is Number and Number.of(x) not in (None, kind) for kind, x in chain(*leaves)
    )
    if session.plan.is_dynamic and any(promotes) and session.sources.are_from_sizes(control.inputs):
        session.sources.specialise()  # where Python takes one path, and keeps its types
    links = [links_of(each, regions[0]) for each in leaves]
    pairs = needs_flag(*links)
    storages = list(dict.fromkeys(x for region in regions for x in region.changed()))
    unknown = {x: regions[0].unknown(x) or regions[1].unknown(x) for x in storages}

    yields: list[list[Any]] = []
    for path, own, found in zip(paths, leaves, links):
        own += flags_of(pairs, found)
        with building(path.region, path.block):
            values = [value_of(*leaf) for leaf in own]
            yields.append(values + [unknown[x] or path.region.read(x) for x in storages])
    types = [type_of(kind) for kind, _ in leaves[0]] + [x.type for x in storages]
    results = _results(op, types, yields)

    write_back(storages, results[len(leaves[0]) :])
    tracers = [tracer_for(kind, x) for (kind, _), x in zip(leaves[0], results)]
    merged = merge.rebuild(kinds, tracers, pairs)
    result = merged.pop(_RESULT)
    assign(merged, dead)
    return result


def _results(op: Op, types: Sequence[Any], yields: Sequence[Sequence[Any]]) -> list[Any]:
    """A branch that only picks between numbers becomes a `where` for each."""
    pairs = list(zip(*yields))
    unknown = [next((x for x in pair if type(x) is Unknown), None) for pair in pairs]
    kept = [k for k, x in enumerate(unknown) if x is None]
    inside = [inner for block in op.blocks for inner in ops_of(block)]
    if all(x.definition in _TRIVIAL for x in inside) and not any(types[k].ndim for k in kept):
        for inner in inside:
            move_before(inner, op)
        values = [pd_op.where.build(Value.of(op.operands[0]), *pairs[k]) for k in kept]
        erase(op)
    else:
        values = handles(add_results(op, [types[k] for k in kept]))
        for block, own in zip(op.blocks, yields):
            with Builder(block):
                cf.yield_([own[k] for k in kept])
    remaining = iter(values)
    return [x or next(remaining) for x in unknown]


def write_back(storages: Sequence[Storage], values: Sequence[Any]) -> None:
    session = current()
    for storage, value in zip(storages, values):
        if session.region.is_older(storage.birth):
            session.require_transparent("an array")
        session.region.write(storage, value, aware=storages)


def assign(values: dict[Location, Any], dead: Sequence[Location]) -> None:
    for location, value in (values | dict.fromkeys(dead, UNBOUND)).items():
        current().will_write(location)
        location.set(value)
