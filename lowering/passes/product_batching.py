"""Product batching: a loop that sums thin matrix products buffers their factors instead.

A thin product, as in a weight's gradient, passes over the whole sum for little arithmetic. One
product for every few hundred buffered rows is much faster.

    while:                       while:
      s += x.T @ y        ->       xs[n], ys[n] = x, y; n += 1
                                   if full or last: s += xs[:n].T @ ys[:n]; n = 0
"""

from __future__ import annotations

from itertools import accumulate, pairwise
from typing import NamedTuple, cast

from xdsl.ir import Block, BlockArgument, SSAValue

from pir.core.building.builder import Builder, derived_from
from pir.core.building.value import Tensor, Value, handles
from pir.core.ir.interfaces import LoopLike
from pir.core.ir.types import INT64, tensor_type
from pir.core.operation import Op, replace, set_operand, terminator
from pir.core.program import Program
from pir.dialects import cf, pd_op
from pir.dialects.pd_op.linalg.products import as_matrix
from pir.transforms.loop_utils import add_variable, also_yield

_BATCH_ROWS = 256  # that one product adds; enough to amortise its pass over the sum
_BATCH_ELEMENTS = 1 << 22  # or as many as the sum has, so long rows are added sooner
_MIN_ELEMENTS = 256  # of a sum; a smaller one costs less to add to than its factors to collect

Factors = tuple[Tensor, Tensor]  # `x` and `y`, which stand for `x.T @ y`


class _Sum(NamedTuple):
    """A loop variable that is only added to."""

    position: int
    other_terms: dict[Op, list[Value]]  # of each op that adds to it
    products: list[Factors]

    @property
    def shape(self) -> tuple[int, int]:
        x, y = self.products[0]
        return x.shape[1], y.shape[1]

    @property
    def rows(self) -> int:
        return sum(x.shape[0] for x, _ in self.products)

    @property
    def max_iterations(self) -> int:
        """How many iterations' factors can be buffered. For a thin sum it is at least two."""
        m, n = self.shape
        return min(_BATCH_ROWS, max(_BATCH_ELEMENTS, m * n) // (m + n)) // self.rows

    @property
    def is_thin(self) -> bool:
        m, n = self.shape
        return 2 * self.rows <= _BATCH_ROWS and 2 * self.rows * (m + n) <= m * n


def batch_products(program: Program) -> int:
    count = 0
    for loop in [op for op in program.walk() if op.implements(LoopLike)]:
        (body,) = loop.blocks
        with Builder.before(terminator(body)), derived_from(loop):
            sums = [found for arg in body.args if (found := _as_sum(arg))]
            has_scalar_condition = tensor_type(terminator(body).operands[0]).size == 1
            if thin := [each for each in sums if each.is_thin and has_scalar_condition]:
                _batch(loop, thin)
        count += len(thin)
    return count


def _adders(arg: BlockArgument) -> list[Op]:
    """The ops that add to a loop variable, if nothing else in the body reads it."""
    adders: list[Op] = []
    total: SSAValue = arg
    while (use := total.get_unique_use()) is not None:
        op = cast(Op, use.operation)
        if op is terminator(arg.block):
            return adders if use.index == arg.index + 1 else []
        is_adder = op.definition in (pd_op.add, pd_op.add_n)
        if op.parent is arg.block and is_adder and set(op.operand_types) == {arg.type}:
            adders.append(op)
        elif op.parent is not arg.block or op.definition is not pd_op.index_add or use.index:
            break
        total = op.results[0]
    return []


def _as_sum(arg: BlockArgument) -> _Sum | None:
    kind, found = tensor_type(arg), _Sum(arg.index, {}, [])
    if not (kind.is_float and kind.is_static and kind.size >= _MIN_ELEMENTS):
        return None
    for adder in _adders(arg):
        others = found.other_terms[adder] = []
        for term in handles(adder.operands):
            factors = _factors(term, arg.block)
            if factors and (not found.products or factors[0].shape[1] == found.shape[0]):
                found.products.append(factors)
            else:
                others.append(term)
    return found if found.products else None


def _factors(term: Value, body: Block) -> Factors | None:
    """The factors of a product that only the sum uses, through reshape, negation or transpose."""
    op = term.op
    if op is None or op.parent is not body or not term.ssa.has_one_use():
        return None
    operands = handles(op.operands)
    if op.definition is pd_op.matmul:
        x, y = operands
        is_plain = x.ndim >= y.ndim == 2 and x.type.is_static and y.type.is_static and y.shape[0]
        return (as_matrix(x).mT, y) if is_plain else None
    if op.definition not in (pd_op.reshape, pd_op.negative, pd_op.transpose):
        return None
    if (inner := _factors(operands[0], body)) is None or op.definition is pd_op.reshape:
        return inner
    x, y = inner
    if op.definition is pd_op.negative:
        return -x, y
    is_swap = op.attrs["perm"] == (1, 0) and operands[0].shape == (x.shape[1], y.shape[1])
    return (y, x) if is_swap else None


def _batch(loop: Op, sums: list[_Sum]) -> None:
    last = terminator(loop.blocks[0])
    iterations = min(each.max_iterations for each in sums)
    with Builder.before(loop):
        filled, _ = add_variable(loop, pd_op.full((), 0, INT64))
    is_due = (filled + 1 == iterations) | ~Value.of(last.operands[0]).reshape(())
    also_yield(loop, 0, [pd_op.where(is_due, 0, filled + 1)])
    buffers: dict[tuple[int, ...], Tensor] = {}

    def buffered(parts: tuple[Tensor, ...]) -> Tensor:
        """A buffer with this iteration's rows below those of the earlier ones."""
        if (key := tuple(map(id, parts))) not in buffers:
            ends = [0, *accumulate(x.shape[0] for x in parts)]
            shape = (iterations, ends[-1], parts[0].shape[1])
            with Builder.before(loop):
                buffer, _ = add_variable(loop, pd_op.scratch(shape=shape, dtype=parts[0].dtype))
            for x, (start, stop) in zip(parts, pairwise(ends)):
                buffer = buffer.at[filled, start:stop].set(x)
            also_yield(loop, 0, [buffer])
            buffers[key] = buffer
        return buffers[key]

    factors = [[buffered(parts) for parts in zip(*each.products)] for each in sums]
    totals = handles(last.operands[each.position + 1] for each in sums)
    branch = pd_op.if_(is_due, [x.type for x in totals])
    with Builder(branch.then_block):
        cf.yield_(
            [
                pd_op.add_products(
                    total.reshape(each.shape), *map(as_matrix, pair), (filled + 1) * each.rows
                ).reshape(total.shape)
                for each, total, pair in zip(sums, totals, factors)
            ]
        )
    with Builder(branch.else_block):
        cf.yield_(totals)
    for each, result in zip(sums, branch.results):
        set_operand(last, each.position + 1, result.ssa)
        for adder, terms in reversed(each.other_terms.items()):
            with Builder.before(adder):
                replace(adder, [(pd_op.add_n(terms) if len(terms) > 1 else terms[0]).ssa])
