"""Memoised outlining: the code of a repeated layer is generated once, and then only called.

Deferred work is a graph of objects and closures. Two graphs that differ only in their registers
emit the same function, with those registers as its arguments. So a body that is given to this
module must have no effect but its code, and read nothing that changes except through its graph.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from pir.core.definition import OpDef
from pir.core.ir.attributes import exact_key
from pir.core.ir.types import TensorType
from pir.lowering.codegen.llvm import outlining
from pir.lowering.codegen.llvm.function import Function
from pir.lowering.codegen.llvm.outlining import Callee, outlined, outlined_range
from pir.lowering.codegen.llvm.vector import Vector
from pir.lowering.codegen.tensors.accesses import NO_MEMORY, SPLIT_POINT
from pir.lowering.codegen.tensors.arena import Buffer
from pir.lowering.codegen.tensors.tensor import Registers

_MIN_CALLED_WORK = 300  # instructions, beside which a call costs little
_CONSTANT = np.dtype | type | ModuleType | OpDef | BuiltinFunctionType
_CONTEXT = "Function", "Emitter", "Arena"  # one of each serves the whole region


class _Graph(NamedTuple):
    #: None if the graph holds something that is not understood.
    key: Hashable
    registers: list[str]
    buffers: list[Buffer]


def emit_or_call(fn: Function, body: Callable[[], None]) -> None:
    """Emit `body` in place, unless it has been met before and does enough work to be called."""
    graph, work = _graph_of(body), fn.work
    if graph.key and fn.memoised.get(graph.key, 0) >= _MIN_CALLED_WORK:
        return outlining.call(fn, *_memoised(outlined, fn, body, graph))
    body()
    fn.memoised[graph.key] = fn.work - work


def call_outlined(fn: Function, body: Callable[[], None]) -> None:
    """Call `body` as a function of its own."""
    outlining.call(fn, *_memoised(outlined, fn, body))


def _memoised(
    outline: Callable[..., Callee], fn: Function, body: Any, graph: _Graph | None = None
) -> Callee:
    key, registers, buffers = graph or _graph_of(body)
    if found := fn.memoised.get((outline, key)):
        name, positions, work = found
        arguments = [registers[k] for k in positions]
        fn.work += work
        for buffer in (x for x in buffers if x.pointer in arguments):
            buffer.touch(fn)
        return name, arguments
    requests, work = len(fn.requests), fn.work
    name, arguments = outline(fn, body)
    if key and len(fn.requests) == requests and set(arguments) <= set(registers):
        fn.memoised[outline, key] = name, list(map(registers.index, arguments)), fn.work - work
    return name, arguments


parallel_for = partial(outlining.parallel_for, outline=partial(_memoised, outlined_range))


def _graph_of(root: object) -> _Graph:
    tokens: list[object] = []
    numbers: dict[int, int] = {}
    registers: dict[str, int] = {}
    buffers: list[Buffer] = []
    pending: list[Any] = [root]
    while pending:
        tokens.append(kind := type(x := pending.pop()))
        if kind is int or kind is bool or x is None:
            tokens.append(x)
        elif isinstance(x, (tuple, list, dict)):
            tokens.append(len(x))
            pending += reversed([*x, *x.values()] if isinstance(x, dict) else x)
        elif kind is str:
            tokens.append(registers.setdefault(x, len(registers)) if x.startswith("%") else x)
        elif id(x) in numbers:
            tokens += "seen", numbers[id(x)]
        elif isinstance(x, _CONSTANT) or x is NO_MEMORY or x is SPLIT_POINT:
            tokens.append(x)
        elif isinstance(x, (float, np.generic, np.ndarray)):
            tokens.append(exact_key(x))
        elif kind is set and all(id(item) in numbers for item in x):
            tokens.append(frozenset(numbers[id(item)] for item in x))
        elif isinstance(x, TensorType):
            pending += x.shape, x.dtype
        elif kind.__name__ not in _CONTEXT:
            if (parts := _parts(x)) is None:
                return _Graph(None, [], [])
            numbers[id(x)] = len(numbers)
            pending += reversed(parts)
            tokens.append(len(parts))
            if kind is Buffer:
                buffers.append(x)
    return _Graph(tuple(tokens), list(registers), buffers)


def _parts(x: Any) -> list[Any] | None:
    if isinstance(x, FunctionType):
        try:
            cells = [cell.cell_contents for cell in x.__closure__ or ()]
        except ValueError:  # a variable is not set yet
            return None
        return [id(x.__code__), x.__defaults__, x.__kwdefaults__, *cells]
    if isinstance(x, MethodType):
        return [x.__func__, x.__self__]
    if isinstance(x, partial):
        return [x.func, x.args, x.keywords]
    if isinstance(x, Buffer):
        return None if x.pending_allocation else [x.pointer]
    if isinstance(x, Vector):  # the bounds of an integer register are not in the graph
        is_integer = x.name.startswith("%") and x.dtype.kind != "f"
        return None if is_integer else [x.name, x.dtype, x.width]
    if isinstance(x, Registers):
        return [x.shape, x.dtype, x._elements]
    is_plain = type(x).__module__.startswith("pir.lowering.codegen.") and hasattr(x, "__dict__")
    return [" ".join(vars(x)), *vars(x).values()] if is_plain else None
