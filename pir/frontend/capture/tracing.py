"""Tracing: running a Python function on symbolic values, to record its program."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from traceback import walk_tb
from types import FunctionType
from typing import Any, TypeVar

from pir.core.building.builder import Builder, derived_at, fresh_state, is_building, state
from pir.core.building.operands import as_tensor
from pir.core.building.transactions import transaction
from pir.core.building.value import Value, is_weak
from pir.core.definition.inputs_outputs import Input, Output
from pir.core.diagnostics.errors import Error
from pir.core.diagnostics.location import raised_location
from pir.core.diagnostics.tracebacks import shorten
from pir.core.ir.types import Array, as_ints
from pir.core.operation import Op, erase
from pir.core.program import Program
from pir.core.support.dlpack import is_on_gpu
from pir.core.support.interception import thread
from pir.core.support.recursion_limit import deeper_stack
from pir.dialects import cf, pd_op
from pir.dialects.debug.probes import Probe
from pir.frontend.capture.arguments import Arguments, is_scalar, static_at
from pir.frontend.capture.callables import Function, require_callable, require_fit, signature_of
from pir.frontend.capture.effects import Effects, Outputs, collect_effects, parts_of
from pir.frontend.guards.guard import Guard
from pir.frontend.guards.libraries import module_of
from pir.frontend.guards.reachable import is_atom
from pir.frontend.heap.regions import ARGUMENT, OUTER, Storage
from pir.frontend.runtime.calls import call, call_pir
from pir.frontend.runtime.messages import has_traced_message, is_raised_by_user, raise_later
from pir.frontend.tracers.boundary import (
    call_back,
    is_plain_array,
    lower,
    running_users_code,
    tracers_in,
)
from pir.frontend.tracers.retracing import Plan, Retrace
from pir.frontend.tracers.session import Session, current
from pir.frontend.tracers.tracer import Array as ArrayTracer
from pir.frontend.tracers.tracer import Scalar
from pir.frontend.trees import Structure, flatten, is_container
from pir.interpreter.executor.feeds import as_feed
from pir.lowering.pipeline import needs_static_sizes
from pir.lowering.places import CPUPlace, Place
from pir.transforms.dce import dce

T = TypeVar("T")


class HiddenInputs:
    """Closure conversion: the arrays that a function closes over become inputs of its program."""

    def __init__(self, anchor: Op) -> None:
        self._anchor = anchor
        self.arrays: list[Array] = []
        self._values: dict[Any, Value] = {}

    def add(self, array: Any) -> Value:
        """A new input goes ahead of the anchor, so that all are in order and visible everywhere."""
        array = as_feed(array) if is_on_gpu(array) else array
        address = array.data.ptr if is_on_gpu(array) else array.ctypes.data
        key = address, array.shape, array.strides, array.dtype
        if key not in self._values:
            name = f"outer.array{len(self.arrays)}"
            with fresh_state(), Builder.before(self._anchor):  # it outlives a failed transaction
                self._values[key] = pd_op.data(name, array.shape, array.dtype)
            self.arrays.append(array)
            current().sources.outer.add(self._values[key].ssa)
        return self._values[key]


@dataclass
class Traced:
    """A program whose inputs are the traced arguments and then the hidden ones."""

    program: Program
    results: Structure
    #: The places given to the `jit` functions that it calls.
    places: set[Place]
    hidden: list[Array]
    effects: Effects
    guard: Guard
    #: Why it is good for one call only, if it is.
    volatility: str | None
    has_python_loops: bool
    #: Whether a call that has failed can be made again, with nothing happening twice.
    may_start_over: bool

    def place(self, given: Place | None = None) -> Place:
        """By default, a function runs on the device of the `jit` functions that it calls."""
        devices = self.places - {CPUPlace()}
        if given is None and len(devices) > 1:
            raise Error(
                f"the function calls others for {' and '.join(sorted(map(repr, devices)))}",
                hint="a program has one place: choose it with pir.jit(function, place=...)",
            )
        return given or next(iter(devices), CPUPlace())


@deeper_stack()
def in_session(run: Callable[[Session], T], plan: Plan, is_repeated: bool = False) -> T:
    """Runs it again for as long as that changes the plan. A failure leaves outer objects alone."""
    outer = thread.session, thread.intercept
    while True:
        session = Session(plan, call, call_pir, is_repeated)
        thread.session, thread.intercept = session, None
        try:
            result = run(session)
            if not session.sources.is_outdated:
                return result
        except (Exception, Retrace):
            if not session.sources.is_outdated:
                raise
        finally:
            session.root.undo()
            thread.session, thread.intercept = outer
        plan.rewind_generators()


def users(function: Function, is_inline: bool = False) -> Function:
    """The user's `function`, for pir to call with values. It works on copies of them.

    Unless it `is_inline`, its ops go into a region, so it cannot write to what it closes over.
    """

    if type(function) is FunctionType and module_of(function).startswith("pir."):
        return function

    def in_builder(args: Any, kwargs: Any, session: Session) -> Any:
        session.is_in_builder = True
        with transaction():
            result = call_back(function, args, kwargs, is_inline=True)
            stored = {x: lower(x.get(), as_constants=True) for x in session.root.saved}
            _require_no_outer_array_written(session)
            if session.sources.is_outdated:
                raise Retrace
        session.root.saved.clear()
        for location, value in stored.items():
            location.set(value)
        return result

    def converted(*args: Any, **kwargs: Any) -> Any:
        if not is_building():
            return function(*args, **kwargs)
        if thread.session is None:
            return in_session(partial(in_builder, args, kwargs), Plan())
        return call_back(function, args, kwargs, is_inline)

    return converted


def _require_no_outer_array_written(session: Session) -> None:
    if any(storage.is_written for storage in session.outer_storages):
        raise Error(
            "the function writes traced values into an outer array, which a program cannot do",
            hint="pass the array as an argument, or call the function through pir.jit",
        )


def trace_call(
    function: Function,
    arguments: Arguments,
    place: Place | None = None,
    plan: Plan | None = None,
    may_fix: bool = True,
) -> Traced:
    """With a `plan` it is for `jit`, which feeds outer arrays and repeats effects on each call.

    `arguments` gains the numbers that turn out to be static, if it `may_fix` them. Its dynamic
    sizes become static again if the function needs that.
    """
    is_repeated, plan = plan is not None, plan or Plan()

    def run(session: Session) -> Traced:
        arguments.fix(plan.fixed)
        session.sources.may_prefer = is_repeated
        program = Program()
        with fresh_state(places={place} if place else set()), Builder(program.block):
            tree, arrays = _traced_arguments(function, arguments, session, may_fix)
            hidden = HiddenInputs(anchor := pd_op.full((), 0).op)
            state.as_input = hidden.add if is_repeated else None
            outputs = Outputs({id(x): k for k, x in enumerate(parts_of(tree)) if not is_atom(x)})
            results = outputs.describe(_call(function, *tree), is_result=True)
            names = _numbered(["out"] * len(outputs.values))
            effects = collect_effects(outputs, arrays)
            _trace_written_arrays(session)
            names += (_name_of(x, arrays) for x, _ in effects.arrays)
            names += ["stored"] * (len(outputs.values) - len(names))
            if not is_repeated:
                _do_once(session, effects)
            for name, value in zip(_numbered(names), outputs.values):
                pd_op.fetch(as_value(value, "the function's result"), name)
            erase(anchor)
            if session.sources.controls:
                _review(session, program)
            has_loops = any(x.is_loop for x in session.sources.controls.values())
            found = session.guard, session.volatility, has_loops, _may_start_over(session, program)
            return Traced(program, results, state.places, hidden.arrays, effects, *found)

    def run_for_any_sizes(session: Session) -> Traced:
        """Whatever goes wrong, the trace with the real sizes has the last word."""
        if not plan.is_dynamic:
            arguments.specialise()
            return run(session)
        with suppress(Exception):
            if _may_be_dynamic(traced := run(session), place):
                return traced
        if session.sources.is_outdated:
            raise Retrace
        session.sources.specialise()

    plan.is_dynamic = arguments.has_dynamic_sizes
    return in_session(run_for_any_sizes, plan, is_repeated)


def _may_be_dynamic(traced: Traced, place: Place | None) -> bool:
    """A call that fails is made again with exact sizes."""
    is_native = traced.place(place) == CPUPlace() and not needs_static_sizes(traced.program, {})
    return is_native and traced.may_start_over


def _may_start_over(session: Session, program: Program) -> bool:
    effects = (op.definition for op in program.walk() if op.definition.has_effect)
    are_known = all(isinstance(x, Probe | Input | Output) or cf.is_stack_op(x) for x in effects)
    return are_known and not (session.volatility and session.plan.has_side_effects)


def _name_of(target: Any, arrays: Mapping[int, ArrayTracer]) -> str:
    return (type(target) is int and arrays[target].storage.name) or "outer"


def _trace_written_arrays(session: Session) -> None:
    """An outer array that each call changes would fail its guard on each call."""
    written = (id(x.array) for x in session.outer_storages if x.is_written)
    if new := {x for x in written if ("elements", x) in session.guard} - session.plan.written:
        session.plan.written |= new
        session.sources.restart()


def _review(session: Session, program: Program) -> None:
    for op in program.walk() if session.plan.unlike_python else ():
        if op.definition in (pd_op.exact, pd_op.pow):
            session.sources.unroll_arithmetic(op)
    dce(program)  # loops and branches yield more than is used


def _do_once(session: Session, effects: Effects) -> None:
    """The writes to outer objects stay as the trace left them."""
    _require_no_outer_array_written(session)
    for location in [x for x in session.root.saved if session.births.of(x.holder) == OUTER]:
        if any(not x.is_constant for x in tracers_in(location.get())):
            raise Error(
                f"the function stores a traced value in {location}, which a program cannot do",
                hint="return the value, or call the function through pir.jit",
            )
        location.set(lower(location.get(), as_constants=True))
        del session.root.saved[location]


def _traced_arguments(
    function: Function, arguments: Arguments, session: Session, may_fix: bool
) -> tuple[Any, dict[int, ArrayTracer]]:
    """`(args, kwargs)` with tracers, and the arrays among them by their positions in `parts_of`."""
    leaves = list(arguments.leaves)
    names = _input_names(function, [arguments.places[k] for k in arguments.arrays])
    for name, (position, array) in zip(names, arguments.arrays.items()):
        value = as_weak_as(
            pd_op.data(name, arguments.shapes.get(position, ()), array.dtype), leaves[position]
        )
        if is_scalar(leaves[position]):
            leaves[position] = Scalar(value)
            session.sources.numbers |= {value.ssa: position} if may_fix else {}
        else:
            leaves[position] = ArrayTracer(storage := session.root.new_storage(value))
            storage.birth, storage.name = ARGUMENT, name
    for position, leaf in enumerate(leaves):
        if is_plain_array(leaf):  # a static one
            leaves[position] = ArrayTracer(storage := Storage(ARGUMENT, array=leaf.copy("K")))
            storage.name = "static"
    parts = list(parts_of(tree := arguments.structure.build(leaves)))
    for part in parts:
        if type(part) is not ArrayTracer:
            session.births.add(part, ARGUMENT if is_container(part) else OUTER)
        for key in part if type(part) is dict else ():
            session.births.add(key, OUTER)
    return tree, {k: x for k, x in enumerate(parts) if type(x) is ArrayTracer}


def _call(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    session = current()
    try:
        with running_users_code():
            return call(function, *args, **kwargs)
    except Exception as error:
        # What the function printed or raised before this can only happen in the program.
        is_late = session.effects or has_traced_message(error)
        if is_raised_by_user(error) and error is not session.failure and is_late:
            with derived_at(raised_location(error)):
                return raise_later(error)
        if isinstance(error, TypeError) and not isinstance(error, Error):
            require_fit(function, args, kwargs)
        # The runtime does the user's own operations, such as `1 // 0`.
        modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
        if [x for x in modules if x.startswith("pir.")][-1].startswith("pir.frontend.runtime"):
            shorten(error, is_meant=True)
        raise


def as_value(leaf: Any, what: str) -> Any:
    """Like `as_tensor`, but a Python number gives a value that still acts like one."""
    try:
        value = as_tensor(leaf)
    except Error as error:
        error.message = f"{what}: {error.message}"
        raise
    return as_weak_as(value, leaf) if isinstance(value, Value) else value


def flatten_values(tree: Any, what: str) -> tuple[list[Value], Structure]:
    leaves, structure = flatten(tree)
    return [as_value(leaf, what) for leaf in leaves], structure


def as_weak_as(value: Value, original: Any) -> Value:
    """`value`, which now acts as a Python number if the `original` that it stands for does."""
    value.weak = is_weak(original)
    return value


def _input_names(function: Function, places: Sequence[int | str]) -> list[str]:
    parameters = enumerate(signature_of(function).parameters.values())
    names = {k: p.name for k, p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD}
    return _numbered([p if isinstance(p, str) else names.get(p, "input") for p in places])


def _numbered(names: Sequence[str]) -> list[str]:
    totals, counts = Counter(names), Counter[str]()
    numbered = []
    for name in names:
        numbered.append(name if totals[name] == 1 else f"{name}.{counts[name]}")
        counts[name] += 1
    return numbered


def trace(function: Function, *args: Any, static_argnums: int | Iterable[int] = ()) -> Program:
    """The program of `function(*args)`. Its feeds are named after the function's parameters.

    Arrays that the function closes over become constants, so the program stands alone.
    """
    require_callable(function, "trace")
    rule = static_at(function, as_ints(static_argnums, "static_argnums"))
    return trace_call(function, Arguments(args, {}, rule)).program
