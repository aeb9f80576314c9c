"""`jit`'s fast path: generated Python that checks a call against one signature, and runs it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import numpy as np

from pir.frontend.capture.arguments import Arguments, static_key
from pir.frontend.capture.tracing import Traced
from pir.frontend.guards.generated_source import Source
from pir.frontend.trees import Structure, children
from pir.interpreter.executor.executable import Executable
from pir.interpreter.executor.feeds import as_feed

MISS = object()


def fast_call(
    arguments: Arguments, traced: Traced, executable: Executable, generalised: Callable[..., Any]
) -> Callable[[tuple[Any, ...], dict[str, Any]], Any]:
    """A function of `args` and `kwargs` that gives the results, or `MISS` having done nothing."""
    source, numbers = Source(), count()
    bind, leaves = source.bind, list[str]()
    miss = bind(MISS)

    def miss_if(test: str) -> None:
        source.lines.append(f" if {test}: return {miss}")

    def differs(name: str, fixed: Any) -> str:
        return f"{bind(static_key)}({name}) != {bind(static_key(fixed))}"

    def unpack(structure: Structure, name: str, is_typed: bool = False) -> None:
        if structure.kind is None:
            return leaves.append(name)
        if not is_typed:
            miss_if(f"type({name}) is not {bind(structure.kind)}")
        if structure.is_object:
            source.lines.append(f" names, {name} = {bind(children)}({name})")
            miss_if(f"names != {bind(structure.keys)}")
            structure = Structure(tuple, (), structure.children)
        if not structure.children:
            return miss_if(name)
        miss_if(f"len({name}) != {len(structure.children)}")
        if keys := {f"a{next(numbers)}": key for key in structure.keys}:
            source.lines.append(f" {', '.join(keys)}, = {name}")
            for key_name, key in keys.items():
                miss_if(f"{key_name} is not {bind(key)} and {differs(key_name, key)}")
        names = [f"a{next(numbers)}" for _ in structure.children]
        source.lines.append(f" {', '.join(names)}, = {name}{'.values()' * bool(structure.keys)}")
        for child, child_name in zip(structure.children, names):
            unpack(child, child_name)

    def packed(structure: Structure, outputs: Iterator[str]) -> str:
        if structure.kind is None:
            return next(outputs)
        items = "".join(f"{packed(child, outputs)}, " for child in structure.children)
        return (
            f"({items})" if structure.kind is tuple else f"{bind(structure.container)}(({items}))"
        )

    source.lines.append("def call(args, kwargs):")
    for structure, name in zip(arguments.structure.children, ("args", "kwargs")):
        unpack(structure, name, is_typed=True)
    inputs = []
    for name, leaf, is_static in zip(leaves, arguments.leaves, arguments.is_static):
        if is_static:
            miss_if(differs(name, leaf))
        elif type(leaf) is np.ndarray:
            inputs.append(name)
        else:
            miss_if(f"type({name}) is not {bind(type(leaf))}")
            is_foreign = hasattr(leaf, "__dlpack__") and not isinstance(leaf, np.ndarray)
            inputs.append(f"{bind(as_feed if is_foreign else np.asanyarray)}({name})")
    if arguments.has_dynamic_sizes:  # it would take other sizes too, but those have their own code
        arrays = [leaves[k] for k in arguments.shapes]
        miss_if(" or ".join(f"type({x}) is not {bind(np.ndarray)}" for x in arrays))
        shapes = "".join(f"{x}.shape, " for x in arrays)
        miss_if(f"{bind(generalised)}(({shapes})) != {bind(tuple(arguments.shapes.values()))}")
    inputs += map(bind, traced.hidden)
    if traced.effects:
        source.lines.append(f" write = {bind(traced.effects.prepare)}(args, kwargs)")
    source.lines.append(f" out = {bind(executable.strict)}({', '.join(inputs)})")
    miss_if("out is None")
    source.lines += [" write(out)"] * bool(traced.effects)
    source.lines.append(f" return {packed(traced.results, (f'out[{k}]' for k in count()))}")
    return source.function("call")
