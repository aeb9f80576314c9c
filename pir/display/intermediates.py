"""`pir.debug.intermediates`: read any value of a run, without adding a fetch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any, cast

from xdsl.ir import Block, SSAValue

from pir.core.building.builder import Builder
from pir.core.building.value import Value
from pir.core.diagnostics.errors import Error
from pir.core.diagnostics.tracebacks import public
from pir.core.ir.attributes import Labelled
from pir.core.ir.types import Array, TensorType
from pir.core.operation import block_of, parent_of, producer
from pir.core.rewrite.passes import compiling
from pir.core.text.printer import printed_names
from pir.dialects import debug
from pir.dialects.debug.printing import muted
from pir.display.inspected_program import Subject
from pir.interpreter import Scope
from pir.lowering.places import Place


class Intermediates:
    """Maps a value of `program`, or the name that it prints as, to what it held in a run.

    A value in a loop or branch gives a list, with an array for each time that it was computed.
    Each look-up runs the program again, so only what is asked for takes memory.
    """

    def __init__(self, subject: Subject) -> None:
        if subject.is_lowered:
            raise Error("this program is already lowered", hint="pass the pd_op program")
        self.program = subject.program
        self._subject = replace(subject, feed=deepcopy(subject.feed), scope=deepcopy(subject.scope))

    @public
    def __getitem__(self, key: Value | str | tuple[Value | str, ...]) -> Any:
        """Several keys share one run, and give a tuple."""
        if not isinstance(key, tuple):
            return self[key,][0]
        self.program.verify()
        names, copy = printed_names(self.program.block), self.program.clone()
        clones = dict(zip(names, printed_names(copy.block)))
        values = [_find(each, names) for each in key]
        with compiling():
            recorded = [_record(clones[x]) for x in values]
        with muted():
            self._subject.runner(self._subject.lowered(copy))()
        return tuple(
            arrays if parent_of(block_of(x)) else arrays[0] for x, arrays in zip(values, recorded)
        )

    def __iter__(self) -> Iterator[str]:
        """The names of the tensors."""
        names = printed_names(self.program.block)
        return (name for x, name in names.items() if isinstance(x.type, TensorType))

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)

    def __repr__(self) -> str:
        return "<intermediates: index with a value of .program, or with its name, such as '%3'>"


def _find(key: object, names: Mapping[SSAValue, str]) -> SSAValue:
    wanted = f"%{key.removeprefix('%')}" if isinstance(key, str) else None
    found = (
        key.ssa if isinstance(key, Value) else next((x for x in names if names[x] == wanted), None)
    )
    if found is None or found not in names:
        raise Error(f"the program has no value {key!r}", hint="print its .program for the names")
    if not isinstance(found.type, TensorType):
        raise Error(f"{names[found]} is a {found.type}, and not a tensor")
    return found


def _record(value: SSAValue) -> list[Array]:
    recorded: list[Array] = []
    if source := producer(value):
        builder = Builder.after(source)
    else:
        builder = Builder(cast(Block, value.owner))
    with builder:
        debug.watch(Value.of(value), listener=Labelled("kept", lambda x: recorded.append(x.copy())))
    return recorded


def intermediates(
    subject: Any,
    /,
    *args: Any,
    native: bool | None = None,
    place: Place | None = None,
    scope: Scope | None = None,
    **kwargs: Any,
) -> Intermediates:
    """The values of `function(*args)`, or of `(program, feed)`. Index the result to get one."""
    return Intermediates(Subject.of(subject, args, kwargs, native, place, scope))
