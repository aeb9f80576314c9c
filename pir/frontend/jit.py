"""`jit`: trace a function once for each signature, and compile the program."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, update_wrapper
from types import MethodType
from typing import Any, NamedTuple

from pir.core.building.builder import state
from pir.core.building.operands import as_array
from pir.core.building.weak_scalar import unwrapped
from pir.core.diagnostics.tracebacks import shorten
from pir.core.ir.types import Array, as_ints
from pir.core.operation import has_loop
from pir.core.program import Program
from pir.core.support.gc_pause import add_memory_pressure
from pir.frontend.capture.arguments import Arguments, StaticRule, static_at
from pir.frontend.capture.callables import require_callable
from pir.frontend.capture.tracing import HiddenInputs, Traced, trace_call
from pir.frontend.capture.trees import Structure
from pir.frontend.fast_call import MISS, fast_call
from pir.frontend.guards.captured_state import CapturedState
from pir.frontend.guards.guard import Guard, guard_for
from pir.interpreter.cache.buckets import Borrowed
from pir.interpreter.cache.lru_cache import LruCache
from pir.interpreter.cache.versions import Policy, Versions
from pir.interpreter.executor.executable import Executable, fingerprint
from pir.interpreter.executor.feeds import as_feed
from pir.lowering.buckets.capacities import largest_bytes
from pir.lowering.pipeline import lower
from pir.lowering.places import Place, as_place

_shared = LruCache[Executable](32, max_bytes=32 << 20)  # it outlives the functions
_SMALL_BYTES = 1 << 20  # up to here, padding costs less than native code gains without a loop


def executable_for(program: Program, place: Place, native: bool) -> Executable:
    """Cached by the program's contents, since a retrace mostly gives a recent program again."""
    if not all(op.definition.is_built_in for op in program.walk()):  # its rules may have changed
        return Executable(lower(program, {}, place, native))
    key = fingerprint(program, locations=True), place, native
    if (executable := _shared.get(key)) is None:
        executable = Executable(lower(program, {}, place, native))
        _shared.keep(key, executable, executable.nbytes)
        add_memory_pressure(executable.nbytes)
    return executable


@dataclass
class _Version:
    """The function compiled for one signature."""

    executable: Executable | Borrowed
    results: Structure
    hidden: list[Array]
    guard: Guard
    #: The fast path. A version that runs padded code has none.
    call: Callable[..., Any] = field(default=lambda args, kwargs: MISS)

    def __post_init__(self) -> None:
        if isinstance(self.executable, Executable):  # which may live on in the shared cache
            weakref.finalize(self, self.executable.free_workspaces)


class Staged(NamedTuple):
    traced: Traced
    feed: dict[str, Array]
    place: Place
    native: bool


class Jitted:
    """A function under `jit`. Inside another trace or a builder, it adds its ops to that."""

    def __init__(
        self, function: Callable[..., Any], native: bool, place: Place | None, rule: StaticRule
    ) -> None:
        update_wrapper(self, function, updated=())
        self._function, self._native, self._place, self._rule = function, native, place, rule
        self._policy = Policy()
        self._clear_cache()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            if state.builders:
                state.places.update(filter(None, [self._place]))
                return self._function(*args, **kwargs)
            if (latest := self._latest) is not None:
                if not latest.guard.holds():
                    self._clear_cache()
                elif (results := latest.call(args, kwargs)) is not MISS:
                    return results
                elif (plain := unwrapped(args)) is not args:  # the state of a loop outside a trace
                    return self(*plain, **kwargs)
            arguments = Arguments(args, kwargs, self._rule)
            version = self._versions.get(signature := arguments.signature())
            if version is not None and version is not latest and not version.guard.holds():
                self._clear_cache()
                version = None
            if version is None:
                build = partial(self._compile, arguments)
                version = self._versions.add(signature, arguments.sizes(), build)
            return self._call(arguments, version)
        except BaseException as error:  # `public` would cost time on every call
            shorten(error)
            raise

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        """Compiled code is not pickled: another process compiles for its own machine."""
        name, module = getattr(self, "__qualname__", ""), sys.modules.get(self.__module__)
        if self.__module__ != "__main__" and getattr(module, name, None) is self:
            return name
        # As state, since the function may refer to this object.
        return object.__new__, (Jitted,), (self._function, self._native, self._place, self._rule)

    def __setstate__(self, settings: tuple[Any, ...]) -> None:
        Jitted.__init__(self, *settings)

    def __repr__(self) -> str:
        return f"jit({getattr(self._function, '__name__', self._function)})"

    def staged(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Staged:
        """What a call with these arguments would compile and run."""
        arguments = Arguments(args, kwargs, self._rule)
        traced, inputs = self._trace(arguments)
        feed = dict(zip(traced.program.feeds, [*arguments.arrays.values(), *inputs.arrays()]))
        return Staged(traced, feed, traced.place(self._place), self._native)

    def _clear_cache(self) -> None:
        self._versions = Versions[_Version](self._policy)
        self._latest: _Version | None = None

    def _call(self, arguments: Arguments, version: _Version) -> Any:
        self._latest = version
        arrays = [*arguments.arrays.values(), *map(as_feed, version.hidden)]
        arrays = arrays if version.executable.device else list(map(as_array, arrays))
        return version.results.build(version.executable(arrays))

    def _trace(self, arguments: Arguments) -> tuple[Traced, HiddenInputs]:
        inputs = HiddenInputs(CapturedState(self._function, *arguments.fixed))
        return trace_call(self._function, arguments, inputs, self._place), inputs

    def _compile(self, arguments: Arguments, is_exact: bool) -> _Version:
        others = [x for x in {version.guard for version in self._versions.kept} if x.holds()]
        traced, inputs = self._trace(arguments)
        guard = guard_for(inputs.captured_state, others)
        program, place, hidden = traced.program, traced.place(self._place), inputs.arrays()
        native = self._native
        if not is_exact:
            # Array kernels are fast enough without a loop, but can be 1000 times slower with one.
            loops = has_loop(program.block)
            pads = loops or largest_bytes(program) <= _SMALL_BYTES
            if pads and (borrowed := self._versions.borrow(program, {}, place, native)):
                return _Version(borrowed, traced.results, hidden, guard)
            native = native and loops
        executable = executable_for(program, place, native)
        call = fast_call(arguments, hidden, executable, traced.results)
        return _Version(executable, traced.results, hidden, guard, call)


def jit(
    function: Callable[..., Any] | None = None,
    native: bool = True,
    place: Place | None = None,
    static_argnums: int | Iterable[int] = (),
) -> Any:
    """`function`, compiled on its first call with each combination of shapes and dtypes.

    Arguments and results are arrays and numbers, nested in tuples, lists and dicts. A Python
    number is traced, unless its argument is in `static_argnums`. The function is traced again
    when a global, a closure variable or an object that it reads has changed.
    """
    if function is None:
        return partial(jit, native=native, place=place, static_argnums=static_argnums)
    require_callable(function, "jit")
    rule = static_at(function, as_ints(static_argnums, "static_argnums"))
    return Jitted(function, native, None if place is None else as_place(place), rule)
