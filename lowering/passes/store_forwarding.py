"""Store-to-load forwarding: an element that the next iteration reads stays in a register.

    for i in range(1, n):                   y0 = y[0]
        y[i] = f(y[i - 1])          ->      for i in range(1, n):
                                                y[i] = y0 = f(y0)

Such a recurrence otherwise waits for memory in each iteration, which takes longer than its sums.
"""

from __future__ import annotations

from collections.abc import Mapping

from xdsl.ir import SSAValue

from pir.analysis.integer_ranges import Linear, Ranges, evaluate, step_of
from pir.analysis.loop_dependence import READS, changing_values, positions_of
from pir.core.building.builder import Builder, derived_from
from pir.core.building.operands import as_tensor
from pir.core.building.value import Tensor, Value, handles
from pir.core.ir.interfaces import LoopLike, LoopVariable
from pir.core.ir.types import tensor_type
from pir.core.operation import (
    Op,
    block_of,
    has_loop,
    ops_of,
    producer,
    replace,
    replace_uses,
    users,
    walk,
)
from pir.core.program import Program
from pir.dialects import cf, pd_op
from pir.dialects.pd_op.shape.dynamic_shapes import sizes_of
from pir.lowering.passes.region_outlining import why_not_native
from pir.transforms.loop_utils import add_variable, also_yield

_WRITES = pd_op.index_put, pd_op.index_add
_MAX_WRITES = 32  # to one array in one iteration, since each read is compared with each

#: The position along each axis.
Element = Mapping[int, Linear]


def forward_stores(program: Program) -> int:
    loops = [op for op in program.walk() if op.implements(LoopLike) and not has_loop(op.blocks[0])]
    ranges = Ranges(is_whole=True)
    native = (op for op in loops if not any(map(why_not_native, walk([op]))))
    return sum(_Loop(op, ranges).forward() for op in native)


class _Loop:
    def __init__(self, op: Op, ranges: Ranges) -> None:
        self.op, self.loop, self.ranges = op, LoopLike(op), ranges

    def forward(self) -> int:
        return sum(map(self._forward_within, ops_of(self.loop.body))) + self._forward_across()

    def _forward_within(self, read: Op) -> bool:
        write = producer(read.operands[0]) if read.definition in READS else None
        if not (write and write.definition is pd_op.index_put and self._element(read)):
            return False
        if self._element(read) != self._element(write) or tensor_type(write.operands[1]).ndim:
            return False
        replace(read, write.operands[1:2])
        return True

    def _forward_across(self) -> int:
        found = [x for variable in self.loop.variables for x in self._recurrences(variable)]
        adding = dict.fromkeys(
            op for _, *ops in found for op in ops if op.definition is pd_op.index_add
        )
        parts = {op: _as_read_and_put(op) for op in adding}
        for start, read, write in found:
            self._carry(start, parts.get(read, (read,))[0], parts.get(write, (write,))[-1])
        return len(found)

    def _recurrences(self, variable: LoopVariable) -> list[tuple[SSAValue, Op, Op]]:
        """The array's start, an op that reads an element, and the one that last wrote it."""
        writes, state = list[Op](), variable.next
        while (op := producer(state)) and op.definition in _WRITES and op.parent is self.loop.body:
            writes, state = [op, *writes], op.operands[0]
        if state is not variable.arg or not 0 < len(writes) <= _MAX_WRITES:
            return []
        steps = {x: step for x in self.loop.body.args if (step := step_of(x)) is not None}
        changing, found = changing_values(self.op) - steps.keys(), []
        for done, state in enumerate([variable.arg, *(op.results[0] for op in writes)]):
            for read in users(state):
                is_read = read.definition in READS or (
                    read in writes and read.definition is pd_op.index_add
                )
                if not (is_read and read.operands[0] is state and (element := self._element(read))):
                    continue
                symbols = [x for form in element.values() for x in form.terms]
                if any(x in changing or (x not in steps and self._is_inside(x)) for x in symbols):
                    continue
                ahead = {k: x + sum(x[i] * n for i, n in steps.items()) for k, x in element.items()}
                if all(self._misses(op, element) for op in writes[:done]):
                    hits = (op for op in reversed(writes) if not self._misses(op, ahead))
                    if (write := next(hits, None)) and self._element(write) == ahead:
                        found.append((variable.start, read, write))
        return found

    def _is_inside(self, x: SSAValue) -> bool:
        return self.op.is_ancestor(block_of(x) or self.op)

    def _element(self, op: Op) -> Element | None:
        """None unless it is a single element that `op` subscripts."""
        positions = positions_of(op, self.ranges)
        is_single = (
            len(positions) == tensor_type(op.operands[0]).ndim and "None" not in op.attrs["key"]
        )
        return positions if is_single else None

    def _misses(self, write: Op, element: Element) -> bool:
        least = self.ranges.least
        pairs = ((x, element[axis]) for axis, x in positions_of(write, self.ranges).items())
        # Positions on both sides of zero may be one element, but only a whole axis apart.
        shape = tensor_type(write.operands[0]).shape
        return any(
            (min(least(a), least(b)) >= 0 and max(least(a - b), least(b - a)) > 0)
            or (not (a - b).terms and 0 < abs((a - b).constant) < min(shape))
            for a, b in pairs
        )

    def _carry(self, array: SSAValue, read: Op, write: Op) -> None:
        """The read stays for its index check, which costs no load."""
        starts = {x.arg: Linear.of(x.start) for x in self.loop.variables}
        with Builder.before(self.op), derived_from(read):
            forms = positions_of(read, self.ranges).values()
            first = [as_tensor(evaluate(x.substituted(starts))) for x in forms]
            carried, _ = add_variable(self.op, _element_or_zero(Value.of(array), first))
        replace_uses(read.results[0], carried.ssa)
        with Builder(self.loop.body):
            also_yield(self.op, 0, [Value.of(write.operands[1]).reshape(())])


def _as_read_and_put(op: Op) -> tuple[Op, Op]:
    x, value, *indices = handles(op.operands)
    with Builder.before(op), derived_from(op):
        old = (pd_op.index if indices else pd_op.slice).build(x, *indices, **op.attrs)
        new = pd_op.index_put.build(x, old + value, *indices, **op.attrs)
    replace(op, [new.ssa])
    return old.op, new.op


def _element_or_zero(x: Value, positions: list[Tensor]) -> Value:
    fits = as_tensor(True)
    for position, size in zip(positions, sizes_of(x)):
        fits = fits & (position >= -size) & (position < size)
    branch = pd_op.if_(fits, [x.type.with_shape(())])
    with Builder(branch.then_block):
        cf.yield_([x[tuple(positions)]])
    with Builder(branch.else_block):
        cf.yield_([pd_op.full((), 0, x.dtype)])
    return branch.results[0]
