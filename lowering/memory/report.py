"""`memory_report`: the buffers and peaks that the memory passes give. Nothing is allocated."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pir.core.definition.inputs_outputs import inputs_of
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import Shape, as_ints, tensor_type
from pir.core.program import Program, as_program
from pir.core.rewrite.passes import compiling
from pir.core.support.rich_display import Displayed
from pir.core.text.printer import printed_names
from pir.dialects.pd_kernel import is_lowered, phi_kernel
from pir.lowering.kernels.selection import select_kernels
from pir.lowering.memory.buffer_reuse import (
    Buffer,
    LiveRange,
    bytes_in_use,
    live_ranges,
    memory_optimize,
    plan_buffers,
)
from pir.lowering.memory.inplace import inplace
from pir.lowering.memory.ownership import Ownership
from pir.lowering.places import CPUPlace
from pir.transforms.specialise import specialise


class BufferUse(NamedTuple):
    """A buffer of `nbytes` times `growth` dynamic sizes, and the values that it holds in turn."""

    nbytes: int
    growth: int
    values: tuple[str, ...]


@dataclass(frozen=True)
class MemoryReport(Displayed):
    """Bytes are listed by growth: the fixed part, that for each unit of a dynamic size, and so on.

    Feeds, parameters, scalars, tapes and the insides of kernels are not counted.
    `program` is the kernel program whose values the pool names.
    """

    program: Program
    pool: list[BufferUse]
    #: With a buffer for each value, and none ever freed.
    unshared: tuple[int, ...]
    #: The peaks with each value freed at its last use, and then with both memory passes.
    before: tuple[int, ...]
    after: tuple[int, ...]
    #: For each buffer of the pool, the live ranges that it holds.
    live_ranges: list[list[LiveRange]]

    def totals(self) -> Iterator[tuple[str, str]]:
        totals = {"all values": self.unshared, "peak before": self.before, "peak after": self.after}
        for title, parts in totals.items():
            terms = (format_bytes(nbytes, growth) for growth, nbytes in enumerate(parts) if nbytes)
            yield title, " + ".join(terms) or "0 B"

    def __str__(self) -> str:
        lines = [f"{'size':>16}  values"]
        lines += [
            f"{format_bytes(x.nbytes, x.growth):>16}  {' '.join(x.values)}" for x in self.pool
        ]
        lines += [f"{title + ':':12} {total}" for title, total in self.totals()]
        return "\n".join(lines)

    __repr__ = __str__


def format_bytes(nbytes: int, growth: int = 0) -> str:
    power = min(max(nbytes.bit_length() - 1, 0) // 10, 4)
    return f"{nbytes / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}{' x ?' * growth}"


def memory_report(
    program: Program, shapes: Mapping[str, Shape] | None = None, skip: Collection[Any] = ()
) -> MemoryReport:
    """Plan a copy of `program` for array kernels, with feeds of these `shapes` if they are given.

    `skip` is as for `inplace`.
    """
    as_program(program).verify()
    with compiling():
        lowered = _kernel_program(program, shapes)
        for op in lowered.walk():
            if op.definition is phi_kernel:
                phi_kernel.mark(op, inplace=(), buffers=())
        separate = live_ranges(Ownership(lowered))
        inplace(lowered, skip=skip)
        memory_optimize(lowered, skip=skip)
        buffers = plan_buffers(Ownership(lowered, skip), min_bytes=0)
    names = printed_names(lowered.block)
    buffers.sort(key=lambda buffer: buffer.size)
    pool = [
        BufferUse(x.size.nbytes, x.size.growth, tuple(names[v] for t in x.ranges for v in t.values))
        for x in buffers
    ]
    unshared = tuple(sum(x.size.nbytes for x in group) for group in _by_growth(separate))
    lifetimes = [buffer.ranges for buffer in buffers]
    return MemoryReport(lowered, pool, unshared, _peaks(separate), _peaks(buffers), lifetimes)


def _kernel_program(program: Program, shapes: Mapping[str, Shape] | None) -> Program:
    if not shapes and is_lowered(program.block):
        copy = program.clone()
        twin = dict(zip(printed_names(program.block), printed_names(copy.block)))
        earlier = {x: twin[y] for x, y in program.counterparts.items() if y in twin}
        copy.counterparts = earlier | twin
        return copy
    declared = {op.attrs["name"]: tensor_type(op.results[0]) for op in inputs_of(program.block)}
    sizes = {name: as_ints(shape, "sizes") for name, shape in (shapes or {}).items()}
    for name, shape in sizes.items():
        if name not in declared or not declared[name].accepts(declared[name].with_shape(shape)):
            raise Error(f"the program has no feed {name!r} that can have shape {list(shape)}")
    lowered = specialise(program, sizes or None)
    select_kernels(lowered.block, CPUPlace())
    return lowered


def _by_growth(users: Sequence[Any]) -> list[list[Any]]:
    most = max((user.size.growth for user in users), default=0)
    return [[user for user in users if user.size.growth == k] for k in range(most + 1)]


def _peaks(users: Sequence[LiveRange | Buffer]) -> tuple[int, ...]:
    end = max((user.start for user in users), default=0) + 1
    return tuple(int(bytes_in_use(group, 0, end).max()) for group in _by_growth(users))
