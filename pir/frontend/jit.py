"""`jit`: trace a function once for each signature, and compile the program."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import partial, update_wrapper
from types import MethodType
from typing import Any, NamedTuple

from pir.core.building.builder import state
from pir.core.building.operands import as_array
from pir.core.building.weak_scalar import unwrapped
from pir.core.diagnostics.errors import Error, TracedValueError, UnlikePythonError
from pir.core.diagnostics.tracebacks import shorten
from pir.core.ir.types import Array, as_ints
from pir.core.operation import has_loop
from pir.core.program import Program
from pir.core.support.gc_pause import add_memory_pressure
from pir.core.support.interception import thread
from pir.dialects.debug.probes import progress
from pir.frontend.capture.arguments import Arguments, StaticRule, static_at
from pir.frontend.capture.callables import require_callable
from pir.frontend.capture.effects import Effects
from pir.frontend.capture.tracing import Traced, trace_call, users
from pir.frontend.fast_call import MISS, fast_call
from pir.frontend.tracers.retracing import Plan
from pir.frontend.tracers.tracer import ReadOnlyError
from pir.frontend.trees import Structure
from pir.frontend.varying_constants import VaryingConstants
from pir.interpreter.cache.fingerprint import fingerprint
from pir.interpreter.cache.lru_cache import LruCache
from pir.interpreter.cache.versions import Policy, Versions
from pir.interpreter.executor.executable import Executable
from pir.interpreter.executor.feeds import as_feed
from pir.lowering.pipeline import lower
from pir.lowering.places import Place, as_place

_shared = LruCache[Executable](32, max_bytes=32 << 20)  # it outlives the functions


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

    executable: Executable
    results: Structure
    hidden: list[Array]
    effects: Effects
    #: Says what has changed since the trace, if anything has.
    change: Callable[[], str | None]
    #: Whether a failed call may be made again, with more of its loops run by Python.
    may_unroll: bool
    is_dynamic: bool
    #: The fast path.
    call: Callable[..., Any]

    def __post_init__(self) -> None:
        # The executable may live on in the shared cache.
        weakref.finalize(self, self.executable.free_workspaces)


class Staged(NamedTuple):
    traced: Traced
    feed: dict[str, Array]
    place: Place
    native: bool


class Jitted:
    """A function under `jit`. Inside another trace or a builder, it adds its ops to that."""

    _latest: _Version | None

    def __init__(
        self, function: Callable[..., Any], native: bool, place: Place | None, rule: StaticRule
    ) -> None:
        update_wrapper(self, function, updated=())
        self._function, self._native, self._place, self._rule = function, native, place, rule
        self._policy, self._varying = Policy(), VaryingConstants()
        self._unlike_python: dict[str, BaseException] = {}
        # For each nesting of the arguments, the numbers whose values Python has needed.
        self._fixed: dict[Structure, set[int]] = {}
        #: How often the function has been traced, and what caused the last trace.
        self.trace_count, self.trace_cause = 0, "it has not been called yet"
        self._clear_cache()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        start = progress.reached
        try:
            if state.builders:
                state.places.update(filter(None, [self._place]))
                if thread.intercept:
                    return thread.session.call(self._function, *args, **kwargs)
                return users(self._function, is_inline=True)(*args, **kwargs)
            version = latest = self._latest
            change = None
            try:
                if version is not None:
                    if change := version.change():
                        self._clear_cache()
                    elif (results := version.call(args, kwargs)) is not MISS:
                        return results
                    elif (plain := unwrapped(args)) is not args:  # the state of an eager loop
                        version = None
                        return self(*plain, **kwargs)
                version, arguments = None, self._generalised(self._arguments(args, kwargs))
                version = self._version_for(arguments, latest, change)
                return self._call(arguments, args, kwargs, version)
            except Error as error:
                if version is None or not version.is_dynamic or type(error) is ReadOnlyError:
                    raise
            # With its sizes at hand Python may go on, as with a long integer, or explain better.
            arguments = self._arguments(args, kwargs)
            try:
                with progress.again_from(start):
                    return self._call(arguments, args, kwargs, self._version_for(arguments))
            finally:
                self._latest = version  # so that the next call takes the same way
        except UnlikePythonError as error:
            if self._can_avoid(error):
                with suppress(UnlikePythonError, TracedValueError), progress.again_from(start):
                    return self(*args, **kwargs)  # the run that failed has written nothing
                self._unlike_python.pop(error.where, None)
                self._clear_cache()
            shorten(error)
            raise
        except BaseException as error:  # `public` would cost time on every call
            shorten(error)
            raise

    def _version_for(
        self, arguments: Arguments, checked: _Version | None = None, change: str | None = None
    ) -> _Version:
        version = self._versions.get(arguments.signature())
        if version is not None and version is not checked and (change := version.change()):
            self._clear_cache()
            version = None
        return version or self._compile(arguments, change)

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
        traced = self._trace(arguments := self._arguments(args, kwargs))
        feed = dict(zip(traced.program.feeds, [*arguments.arrays.values(), *traced.hidden]))
        return Staged(traced, feed, traced.place(self._place), self._native)

    def _clear_cache(self) -> None:
        self._versions = Versions[_Version](self._policy)
        self._latest = None

    def _can_avoid(self, error: Error) -> bool:
        """Whether tracing again may help, with the line of `error` done as Python does it."""
        if error.where in self._unlike_python or not (self._latest and self._latest.may_unroll):
            return False
        self._unlike_python[error.where] = copy(
            error
        )  # which has no traceback to keep arrays alive
        self._clear_cache()
        return True

    def _arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        arguments = Arguments(args, kwargs, self._rule)
        arguments.fix(self._fixed.get(arguments.structure, ()))
        return arguments

    def _generalised(self, arguments: Arguments) -> Arguments:
        if self._native:
            arguments.generalise(self._policy.generalised(tuple(arguments.shapes.values())))
        if self._policy.needs_static and hash(arguments.signature()) in self._policy.needs_static:
            arguments.specialise()
        return arguments

    def _call(self, arguments: Arguments, args: Any, kwargs: Any, version: _Version) -> Any:
        self._latest = version
        arrays = [*arguments.arrays.values(), *map(as_feed, version.hidden)]
        arrays = arrays if version.executable.device else list(map(as_array, arrays))
        write = version.effects.prepare(args, kwargs) if version.effects else None
        outputs = version.executable(arrays)
        if write:
            write(outputs)
        return version.results.build(outputs)

    def _trace(self, arguments: Arguments) -> Traced:
        plan = Plan(unlike_python=self._unlike_python)
        traced = trace_call(self._function, arguments, self._place, plan)
        if plan.fixed:
            self._fixed[arguments.structure] = plan.fixed.union(
                self._fixed.get(arguments.structure, ())
            )
        return traced

    def _compile(self, arguments: Arguments, change: str | None) -> _Version:
        pattern, was_dynamic = list(arguments.shapes.values()), arguments.has_dynamic_sizes
        traced = self._trace(arguments)
        if was_dynamic and not arguments.has_dynamic_sizes:
            arguments.generalise(pattern)
            self._policy.needs_static.add(hash(arguments.signature()))
            arguments.specialise()
        new = "its arguments have new shapes, dtypes or static values"
        self.trace_cause = change or (
            new if self.trace_count else "it was called for the first time"
        )
        self.trace_count += 1
        build = partial(self._version, arguments, traced)
        return self._versions.add(arguments.signature(), arguments.sizes(), build)

    def _version(self, arguments: Arguments, traced: Traced, is_among_first: bool) -> _Version:
        program, place = traced.program, traced.place(self._place)
        if traced.volatility or traced.effects.stores or not is_among_first:
            traced.hidden += self._varying.extract(program)
        # Array kernels are fast enough without a loop, but can be 1000 times slower with one.
        is_worth_it = is_among_first or arguments.has_dynamic_sizes or has_loop(program.block)
        executable = executable_for(program, place, self._native and is_worth_it)
        change = partial(str, traced.volatility) if traced.volatility else traced.guard.compile()
        call = fast_call(arguments, traced, executable, self._policy.generalised)
        parts = (
            traced.results,
            traced.hidden,
            traced.effects,
            change,
            traced.has_python_loops and traced.may_start_over,
        )
        return _Version(executable, *parts, arguments.has_dynamic_sizes, call)


def jit(
    function: Callable[..., Any] | None = None,
    native: bool = True,
    place: Place | None = None,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
) -> Any:
    """`function`, compiled on its first call with each combination of shapes and dtypes.

    Sizes that keep changing become dynamic, so that one version serves them all.

    It does what `function` does: Python's loops and branches are compiled, and what it writes into
    its arguments is written back. Arguments and results are arrays and numbers, nested in tuples,
    lists, dicts and dataclasses. A Python number is traced until Python needs its value, or unless
    its argument is in `static_argnums` or `static_argnames`. The function is traced again when a
    global, an attribute or an item that it read has changed.
    """
    if function is None:
        return lambda function: jit(function, native, place, static_argnums, static_argnames)
    require_callable(function, "jit")
    names = [static_argnames] if isinstance(static_argnames, str) else list(static_argnames)
    rule = static_at(function, as_ints(static_argnums, "static_argnums"), names)
    return Jitted(function, native, None if place is None else as_place(place), rule)
