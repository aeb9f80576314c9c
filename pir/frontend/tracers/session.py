"""The state of one trace of a function: its open regions, its guard, and the age of each object."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from pir.core.building.builder import Builder
from pir.core.building.value import Value
from pir.core.diagnostics.errors import TracedValueError
from pir.core.diagnostics.location import describe, user_location
from pir.core.support.interception import thread
from pir.frontend.guards.guard import Guard
from pir.frontend.guards.random_state import is_generator
from pir.frontend.guards.reachable import (
    CONTAINERS,
    has_hidden_state,
    is_atom,
    items_of,
    watch_reachable,
)
from pir.frontend.heap.births import Births
from pir.frontend.heap.locations import Contents, Location, Tail
from pir.frontend.heap.regions import ARGUMENT, OUTER, Control, Region, Storage
from pir.frontend.tracers.retracing import Plan, Sources

RANDOM_HINT = "for random numbers in a loop or branch, use pir.random, or draw them all beforehand"


class OuterWriteError(TracedValueError):
    """A function whose writes no op can pass on has written to something older."""


class Session:
    def __init__(
        self, plan: Plan, call: Callable[..., Any], intercept: Callable[..., Any], is_repeated: bool
    ) -> None:
        self.plan, self.sources = plan, Sources(plan)
        #: They call any function as converted code would, and one of pir's on values.
        self.call, self.intercept = call, intercept
        #: False where the program is made for others to run, so effects cannot be done again.
        self.is_repeated = is_repeated
        #: Whether a builder has called the function, and not `jit` or `trace`.
        self.is_in_builder = False
        self.root = self.region = Region(None)
        self.guard, self.births = Guard(), Births()
        #: Why this trace is good for one call only, if it is.
        self.volatility: str | None = None
        #: What stands for each of NumPy's arrays and each growing list, by id. It is kept alive.
        self.tracers: dict[int, tuple[Any, Any]] = {}
        self.outer_storages: list[Storage] = []
        #: By id, the outer objects that it has looked into.
        self.outer_containers: dict[int, Any] = {}
        #: For each outer list that a loop or branch appends to: the new items, and those controls.
        self.extensions: dict[int, tuple[list[Any], list[Control]]] = {}
        #: Those whose reshapes are views only if the arguments are row-major.
        self.reshaped: list[Storage] = []
        #: The constant array behind each value that pir was given for one.
        self.constants: dict[Value, Any] = {}
        #: The containers that a merge has copied, by id, and the error for writing to one.
        self.frozen: dict[int, Callable[[], NoReturn]] = {}
        #: For each open `try`, a function that gives what it catches.
        self.handlers: list[Callable[[], Any]] = []
        #: The exceptions of `raise` statements, and one that the user's code must not catch.
        self.raised: list[BaseException] = []
        self.failure: BaseException | None = None
        #: The traced values that were formatted for a message, and whether that is allowed now.
        self.fields: list[tuple[Any, str]] = []
        self.is_in_message = False
        #: How many ops have been built that print or raise.
        self.effects = 0
        #: The iterators that a variable holds, by id.
        self.named: dict[int, Any] = {}
        self.checkpoints: int | None = None
        self.callbacks = self.impure_calls = self.finalisers = 0
        #: The number of each string and each member of an enum that a merge has met.
        self.symbols: dict[tuple[type, Any], int] = {}
        #: Whether `is` has taken two arrays from outside for different ones.
        self.tells_arrays_apart = False
        self.loop_memo: Any = None
        self._resumed: dict[int, Iterator[Any]] = {}
        self._resized: dict[int, Location] = {}

    @contextmanager
    def inside(self, region: Region) -> Iterator[Region]:
        outer, self.region = self.region, region
        try:
            yield region
        finally:
            self.region = outer

    @contextmanager
    def ahead_of(self, region: Region | None) -> Iterator[Region]:
        """Build just before the op of an open `region`; for None, here."""
        if region is None or region.op is None or region.parent is None:
            yield self.region
            return
        with self.inside(region.parent), Builder.before(region.op):
            yield region.parent

    @property
    def _scope(self) -> Region:
        """The region in which a change to one of Python's objects happens.

        Under a builder, a function that is given to `cond` or `while_loop` only writes a part of
        the program. So it runs once, like the code around it.
        """
        region = self.region
        while self.is_in_builder and region.parent and region.control is None:
            region = region.parent
        return region

    def is_shared(self, thing: Any) -> bool:
        """Whether a change to it would outlast the open loop body or branch."""
        return self._scope is not self.root and self._scope.is_older(self.births.of(thing))

    def is_named(self, iterator: Any) -> bool:
        return id(iterator) in self.named or (
            iterator in self.births and self.births.of(iterator) < 0
        )

    # Reading.

    def read(self, location: Location, found: Any) -> Any:
        birth = self.births.of(holder := location.holder)
        if birth == OUTER and self._is_original(location, found):
            self._will_read(holder)
            location.guard(self.guard, found)
        if not is_atom(found):
            self.births.add(found, birth)
        if hasattr(type(found), "__next__"):
            self.named[id(found)] = found
        return found

    def _is_original(self, location: Location, found: Any) -> bool:
        """Whether it is what the location held when the function was called."""
        saved = [x.saved[location] for x in self.region.chain() if location in x.saved]
        return not saved or saved[-1] is found

    def _will_read(self, container: Any) -> None:
        self._require_unextended(container)
        if self.births.of(container) == OUTER:
            self.outer_containers[id(container)] = container
        if id(container) in self._resized and ("items", id(container)) not in self.guard:
            self.is_volatile(f"it changes an outer {type(container).__name__}, and then reads it")

    def read_length(self, container: Any) -> int:
        if self.births.of(container) == OUTER:
            self._will_read(container)
            what = f"the length of a {type(container).__name__}"
            self.guard.value(("len", id(container)), what, len(container), "len({})", container)
        return len(container)

    def read_items(self, thing: Any) -> None:
        """For code that goes through containers, but does not look inside other objects."""
        if isinstance(thing, CONTAINERS) and self.births.of(thing) == OUTER:
            self._require_unextended(thing)
            if ("items", id(thing)) in self.guard:
                return
            self._will_read(thing)
            if any(x.holder is thing for region in self.region.chain() for x in region.saved):
                self.is_volatile(f"it changes an outer {type(thing).__name__}, and then reads it")
            what = f"a {type(thing).__name__}"
            for item in self.guard.items(("items", id(thing)), what, lambda: items_of(thing)):
                if not is_atom(item):
                    self.births.add(item, OUTER)
        elif has_hidden_state(thing):
            self.advances(thing)

    def watch(self, *things: Any) -> Guard:
        """For code that may read anything that `things` refer to.

        The result notices if that code changes what the open loop or branch shares.
        """
        shared = Guard()

        def guard_for(thing: Any, holder: Any) -> Guard | None:
            if (known := self.tracers.get(id(thing))) and not known[1].is_constant:
                raise TracedValueError(
                    f"code that pir cannot convert can reach a {type(thing).__name__} that now "
                    "holds traced values",
                    hint="pass it to that code as an argument",
                )
            if isinstance(thing, CONTAINERS):
                self._will_read(thing)
            self.births.add(thing, self.births.of(holder))
            if self.births.of(thing) == OUTER:
                return self.guard
            return shared if self.is_shared(thing) else None

        if gap := watch_reachable(things, guard_for, self.advances):
            self.is_volatile(gap)
        return shared

    # Writing.

    def will_write(self, location: Location) -> None:
        holder, region = location.holder, self._scope
        self._require_unextended(holder)
        if id(holder) in self.frozen:
            self.frozen[id(holder)]()
        if not region.is_older(self.births.of(holder)) or location in region.saved:
            return
        if region is self.region:
            self.require_transparent(str(location))
        if isinstance(location, Contents | Tail):
            self.require_unconditional(f"{location} changes its size or its order")
            self._resized.setdefault(id(holder), location)
        if self.births.of(holder) == OUTER:
            self.outer_containers[id(holder)] = holder
        region.saved[location] = location.get()

    def extension_of(self, items: list[Any]) -> list[Any]:
        """What to append to. In a loop or branch, an outer list gets its items after the run."""
        regions = self.region.chain()[:-1]
        is_traced = regions and all(x.control for x in regions) and self.is_repeated
        if is_traced and self.births.of(items) == OUTER and id(items) not in self.extensions:
            with self.inside(self.root):
                self.will_write(self.tail_of(items))
            self.births.add(extension := list[Any](), self.root.start)
            self.extensions[id(items)] = extension, [x.control for x in regions if x.control]
        return self.extensions[id(items)][0] if id(items) in self.extensions else items

    def _require_unextended(self, thing: Any) -> None:
        if id(thing) in self.extensions:
            error = TracedValueError(
                "an outer list is used after a loop or branch on traced values has appended to it",
                hint="collect the items in a list of the function's own, and extend it at the end",
            )
            self.sources.give_way(self.extensions[id(thing)][1], error)
            raise error

    def tail_of(self, items: list[Any]) -> Location:
        return self._resized.get(id(items)) or Tail(items, len(items))

    def require_transparent(self, what: str) -> None:
        if self.region is not self.root and self.region.control is None:
            raise OuterWriteError(
                f"{what} is written, but belongs outside the function that pir was given",
                "such as a body of while_loop or scan, a branch of cond, or a function under vmap",
                hint="return the new value, or write Python's own `for`, `while` or `if`",
            )

    def require_unconditional(self, what: str, hint: str | None = None) -> None:
        if self._scope is not self.root:
            raise TracedValueError(
                f"{what} inside a loop or branch that depends on traced values",
                hint=hint or "move it out of there, or keep the data in an array",
            )

    def advances(self, thing: Any) -> None:
        """For an iterator, or a random generator."""
        if self.is_shared(thing):
            what, is_iterator = type(thing).__name__, hasattr(type(thing), "__next__")
            self.require_unconditional(f"a {what} is used", None if is_iterator else RANDOM_HINT)
        if self.births.of(thing) == OUTER:
            self.is_volatile(f"it uses a {type(thing).__name__} from outside")
            self.plan.remember(*filter(is_generator, [thing]))

    def resumable(self, thing: Any) -> Any:
        """For an outer iterator, one that first gives what an abandoned trace has taken from it."""
        if not hasattr(type(thing), "__next__") or self.births.of(thing) != OUTER:
            return thing
        if id(thing) not in self._resumed:
            self._resumed[id(thing)] = self.plan.resume(thing)
            self.births.add(self._resumed[id(thing)], ARGUMENT)
        return self._resumed[id(thing)]

    def calls_impure(self, what: str, hint: str | None = None) -> None:
        self.require_unconditional(f"{what} is called", hint)
        self.is_volatile(f"it calls {what}")

    def require_uncaught(self, kind: type[Exception], operands: Iterable[Value]) -> None:
        """For an operation on which Python may raise, where the program gives NaN or infinity."""
        if any(issubclass(kind, caught()) for caught in self.handlers):
            error = TracedValueError(
                f"`except` would catch a {kind.__name__} here, but traced numbers do not raise it",
                hint="test the operand with `if` instead",
            )
            self.sources.require_static(operands, error)

    def is_volatile(self, reason: str) -> None:
        self.volatility = self.volatility or f"{reason} at {describe(user_location())}"


def current() -> Session:
    if thread.session is None:
        raise TracedValueError(
            "a traced value is used after its trace has ended",
            hint="return it from the function, or pass it in as an argument",
        )
    session: Session = thread.session
    return session
