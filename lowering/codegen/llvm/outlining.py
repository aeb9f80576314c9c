"""Outlining: emits code as an LLVM function of its own, whose parameters are what it captures.

Identical functions are then compiled once, and a loop's body can be handed to the thread pool.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

from pir.core.ir.types import BOOL, INT64
from pir.lowering.codegen.llvm.affine import Position, as_vector
from pir.lowering.codegen.llvm.function import FUEL, Function
from pir.lowering.codegen.llvm.function_splitting import REGISTER
from pir.lowering.codegen.llvm.vector import Vector, intrinsic, select

_MIN_WORK_PER_THREAD = 12_000  # instructions; about a microsecond
_MAX_WORK = 1 << 62
_LOCAL = re.compile(r"(?<=[%\n])v\d+")  # a register or a label
_DEFINITION = re.compile(r"^%?(v\d+)(?: =|:)", re.MULTILINE)

#: The name of a function, and the registers to call it with.
Callee = tuple[str, list[str]]


def _outline(fn: Function, body: Callable[[], None]) -> tuple[str, list[str]]:
    """The text of `body`, and the registers that it needs."""
    text = fn.text_of(body)
    defined = {f"%{name}" for name in _DEFINITION.findall(text)}
    return text, [x for x in dict.fromkeys(REGISTER.findall(text)) if x not in defined]


def _define(fn: Function, parameters: str, text: str) -> str:
    """The name of a function, which is compiled once however many have its text."""
    numbers: dict[str, int] = {}
    definition = _LOCAL.sub(
        lambda found: f"r{numbers.setdefault(found[0], len(numbers))}",
        f"({parameters}) nounwind {{\n{text}\n}}",
    )
    name = fn.outlined.setdefault(definition, fn.name())
    fn.globals[name] = f"define internal i1 @{name}{definition}"
    return name


def _listed(fn: Function, registers: Iterable[str]) -> str:
    return ", ".join(["ptr %state", *(f"{fn.type_of(x)} {x}" for x in registers)])


def outlined(fn: Function, body: Callable[[], None]) -> Callee:
    """A function that does `body`."""
    text, captured = _outline(fn, body)
    return _define(fn, _listed(fn, captured), text), captured


def call(fn: Function, name: str, registers: Iterable[str]) -> None:
    fn.fail_unless(fn.emit(f"call i1 @{name}({_listed(fn, registers)})"))


def outlined_range(fn: Function, body: Callable[[str, str], None]) -> Callee:
    """The same for the thread pool, which passes the registers in a context."""
    text, captured = _outline(fn, lambda: body("%first", "%stop"))
    unpacking = [
        f"{x}.slot = getelementptr i64, ptr %context, i64 {field}\n"
        f"{x} = load {fn.type_of(x)}, ptr {x}.slot"
        for field, x in enumerate(captured)
    ]
    parameters = "ptr %context, ptr %state, i64 %first, i64 %stop"
    return _define(fn, parameters, "\n".join([*unpacking, text])), captured


def parallel_for(
    fn: Function,
    count: Position,
    body: Callable[[str, str], None],
    work_at_run_time: Callable[[], Vector] | None = None,
    outline: Callable[..., Callee] = outlined_range,
) -> None:
    """A parallel loop over `count` iterations, of which `body(first, stop)` runs a range."""
    requests, work_before = len(fn.requests), fn.work
    name, captured = outline(fn, body)
    context = fn.reused_alloca("context", 8 * len(captured))
    for field, x in enumerate(captured):
        slot = fn.emit(f"getelementptr i64, ptr {context}, i64 {field}")
        fn.do(f"store {fn.type_of(x)} {x}, ptr {slot}")
    job, iterations = f"ptr {context}, ptr %state", as_vector(fn, count)
    if work_at_run_time:
        fn.work, most_work, work = work_before, _MAX_WORK, work_at_run_time()
    else:
        work = Vector.constant(fn, most_work := min(fn.work - work_before, _MAX_WORK), INT64)
    may_split = most_work >= 2 * _MIN_WORK_PER_THREAD and count != 1
    if may_split and len(fn.requests) == requests:  # only the calling thread can raise
        fn.parallel_work.add(most_work)
        useful = intrinsic("smin", work.like(f"udiv {work}, {_MIN_WORK_PER_THREAD}"), iterations)
        is_parallel = work.like(f"icmp sge {work}, %parallel_threshold", BOOL) & (useful > 1)
        threads = select(is_parallel, useful, 1)
        fn.globals["pir_parallel_for"] = "declare i1 @pir_parallel_for(ptr, ptr, ptr, i64, i64)"
        run = f"call i1 @pir_parallel_for(ptr @{name}, {job}, {iterations}, {threads})"
    else:
        run = f"call i1 @{name}({job}, i64 0, {iterations})"
    fn.fail_unless(fn.emit(run))
    if most_work > FUEL:
        fn.consume_fuel(work.name)
