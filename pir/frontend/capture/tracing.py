"""Tracing: running a Python function on symbolic values, to record its program."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pir.core.building.builder import Builder, fresh_state, state
from pir.core.building.operands import as_tensor
from pir.core.building.value import Value, is_weak
from pir.core.diagnostics.errors import Error
from pir.core.diagnostics.location import user_frame
from pir.core.ir.types import Array, as_ints
from pir.core.operation import Op, erase
from pir.core.program import Program
from pir.core.support.dlpack import is_on_gpu
from pir.dialects import pd_op
from pir.frontend.capture.arguments import Arguments, static_at
from pir.frontend.capture.callables import Function, require_callable, require_fit, signature_of
from pir.frontend.capture.trees import Structure, flatten
from pir.frontend.guards.captured_state import CapturedState
from pir.frontend.guards.escape_analysis import owner_of
from pir.frontend.guards.guard_checks import elements_of, has_contents
from pir.interpreter.executor.feeds import as_feed
from pir.lowering.places import CPUPlace, Place


class HiddenInputs:
    """Closure conversion: the arrays that a function closes over become inputs of its program."""

    def __init__(self, captured_state: CapturedState) -> None:
        arrays = (array for array, _ in captured_state.arrays.values())
        self._owners = {id(owner_of(x)) for x in arrays}
        self._captured: list[tuple[Array, bytes]] = []
        self._values: dict[Any, tuple[Value, bytes]] = {}
        self.captured_state = captured_state

    def capture(self, anchor: Op, array: Any) -> Value | None:
        """A new input goes ahead of `anchor`, so that all are in order and visible everywhere.

        An array on a GPU is an input even if the function made it, so that it stays there.
        """
        if is_on_gpu(array):
            array = as_feed(array)
            address = array.data.ptr
        elif isinstance(array, np.ndarray) and id(owner_of(array)) in self._owners:
            address = array.ctypes.data
        else:
            return None
        self.captured_state.handovers.receive(user_frame(), array)
        key = address, array.shape, array.strides, array.dtype
        if key not in self._values or not has_contents(array, array.dtype, self._values[key][1]):
            name = f"outer.array{len(self._captured)}"
            with fresh_state(), Builder.before(anchor):  # it outlives a transaction that is undone
                value = pd_op.data(name, array.shape, array.dtype)
            self._values[key] = value, elements_of(array).tobytes()
            self._captured.append((array, self._values[key][1]))
        return self._values[key][0]

    def arrays(self) -> list[Array]:
        """The arrays to feed. One that the function changed later is fed as it was when read."""
        return [
            array
            if has_contents(array, array.dtype, read)
            else np.ndarray(array.shape, array.dtype, read)
            for array, read in self._captured
        ]


@dataclass
class Traced:
    """A program whose inputs are the traced arguments and then the hidden ones."""

    program: Program
    results: Structure
    #: The places given to the `jit` functions that it calls.
    places: set[Place]

    def place(self, given: Place | None = None) -> Place:
        """By default, a function runs on the device of the `jit` functions that it calls."""
        devices = self.places - {CPUPlace()}
        if given is None and len(devices) > 1:
            raise Error(
                f"the function calls others for {' and '.join(sorted(map(repr, devices)))}",
                hint="a program has one place: choose it with pir.jit(function, place=...)",
            )
        return given or next(iter(devices), CPUPlace())


def trace_call(
    function: Function,
    arguments: Arguments,
    hidden: HiddenInputs | None = None,
    place: Place | None = None,
) -> Traced:
    program, leaves = Program(), list(arguments.leaves)
    with fresh_state(places={place} if place else set()), Builder(program.block):
        names = _input_names(function, [arguments.places[k] for k in arguments.arrays])
        for name, (position, array) in zip(names, arguments.arrays.items()):
            value = pd_op.data(name, array.shape, array.dtype)
            leaves[position] = as_weak_as(value, leaves[position])
        anchor = pd_op.full((), 0).op
        state.capture = partial(hidden.capture, anchor) if hidden else None
        args, kwargs = arguments.structure.build(leaves)
        with hidden.captured_state.handovers.followed() if hidden else nullcontext():
            results, structure = flatten(_call(function, args, kwargs))
        for name, result in zip(_numbered(["out"] * len(results)), results):
            pd_op.fetch(as_value(result, "the function's result"), name)
        erase(anchor)
        return Traced(program, structure, state.places)


def _call(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    try:
        return function(*args, **kwargs)
    except TypeError as error:
        if not isinstance(error, Error):
            require_fit(function, args, kwargs)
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
