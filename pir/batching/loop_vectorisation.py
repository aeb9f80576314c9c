"""Loop vectorisation: a loop whose iterations are independent becomes ops on whole arrays.

    for i in range(1, n):                       y[1:n] = x[0 : n - 1] * x[1:n]
        y[i] = x[i - 1] * x[i]; s += y[i]   ->  s += sum(y[1:n])

Those are fused, vectorised and threaded like any others, and their gradient needs no tape. Inner
loops go first, so that a nest of three may end as a matrix product. A loop whose temporaries would
outgrow the cache is strip-mined: it stays a loop, over blocks of iterations.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from xdsl.ir import SSAValue

from pir.analysis.carried_buffers import is_large
from pir.analysis.integer_ranges import Linear, Ranges, evaluate
from pir.analysis.loop_dependence import READS, IndependentLoop, NotVectorisable
from pir.batching.divergence import Divergence
from pir.batching.iterations import Iterations, factors_of, is_in_range, strided_axis
from pir.core.building.builder import Builder, derived_from
from pir.core.building.operands import as_tensor
from pir.core.building.transactions import transaction
from pir.core.building.value import Value, handles
from pir.core.diagnostics.errors import Error
from pir.core.ir.interfaces import LoopLike
from pir.core.ir.traits import Trait
from pir.core.ir.types import TensorType, tensor_type
from pir.core.ir.xdsl_adapter import adopt_result
from pir.core.operation import (
    Op,
    defined_by,
    erase,
    loop_around,
    ops_of,
    producer,
    replace_uses,
    walk,
)
from pir.dialects import cf, pd_op
from pir.dialects.pd_op.control.loops import count_up
from pir.dialects.pd_op.indexing.read_write import Subscripted, indices_of, selection_of

# The elements that one value of a block may have. Values that an inner loop carries should stay in
# the nearest cache, and where iterations diverge, each block takes as long as its slowest.
_STRAIGHT_LINE, _WITH_LOOPS, _DIVERGING = 1 << 17, 512, 32
_MIN_BLOCK = 8  # iterations, to fill a vector
_MIN_DYNAMIC_COUNT = 32  # slices of run-time size take some tens of instructions to set up
_MAX_TERM = 256  # elements; a larger one is better added at once, than stacked first
_MAX_MASKED = 16  # elements of a value that an iteration computes though it may not need it


def vectorise_loops(ops: Sequence[Op]) -> int:
    """Gives how many loops there were. The results of `ops` themselves stay valid values."""
    ranges, outermost, count = Ranges(), set(ops), 0
    for op in reversed(list(walk(ops))):
        if op.implements(LoopLike) and "checkpoints" not in op.attributes:
            with suppress(NotVectorisable, Error):  # shapes may misfit in a loop that never runs
                _replace(op, _vectorised(IndependentLoop(op, ranges)), op in outermost)
                ranges, count = Ranges(), count + 1  # its forms may name the loop's results
    return count


def _vectorised(loop: IndependentLoop) -> list[Value]:
    op, inside = loop.op, list(walk(loop.loop.body))
    varying = Divergence(ops_of(loop.loop.body)[:-1], [loop.counter], True, loop.shared)
    if any(varying.is_sequential(x) or not _may_reorder(x) for x in inside):
        raise NotVectorisable
    if len({_error_of(x, loop.ranges) for x in inside} - {None}) > 1:
        raise NotVectorisable
    block = _block_size(loop, inside, varying)
    with transaction() as built, Builder.before(op), derived_from(op):
        if loop.count.terms:
            branch = pd_op.if_(Value.of(loop.loop.condition), list(map(tensor_type, op.results)))
            with Builder(branch.then_block):
                cf.yield_(results := _in_blocks(loop, varying, block))
            with Builder(branch.else_block):
                cf.yield_(handles(loop.loop.starts))
            results = branch.results
        else:
            results = _in_blocks(loop, varying, block)
        if tuple(x.type for x in results) != op.result_types:
            raise NotVectorisable
    kept = {x.ssa for x in results}
    for new in reversed(built):
        is_used = any(x.first_use or x in kept for x in new.results)
        if new.results and not (is_used or new.regions or new.definition.can_raise(new)):
            erase(new)
    return results


def _may_reorder(op: Op) -> bool:
    definition = op.definition
    return op.has(Trait.TERMINATOR) or (
        definition.is_built_in
        and not definition.has_effect
        and definition is not pd_op.custom_vjp
        and "checkpoints" not in op.attributes
    )


def _error_of(op: Op, ranges: Ranges) -> object:
    """The kind of error that it may raise. Among several, another would then come first."""
    if not op.definition.can_raise(op):
        return None
    if isinstance(op.definition, Subscripted) or op.definition in READS:
        return None if is_in_range(op, ranges) else IndexError
    return op.definition


def _block_size(loop: IndependentLoop, inside: Sequence[Op], varying: Divergence) -> int:
    """How many iterations run together; 0 for all. Raises if the loop is faster as it is."""
    most = loop.ranges.interval(loop.count)[1]
    if not loop.writes or most < 2 or (loop.count.terms and not _pays_at_run_time(loop, inside)):
        raise NotVectorisable
    subscripts = [op for op in inside if any(x in varying for x in indices_of(op))]
    strided = [op for op in subscripts if strided_axis(loop, op, varying) is not None]
    inner = [op for op in inside if op.implements(LoopLike)]
    masked = {x for op in inside if op in varying for x in walk([op])}
    if any(op in masked and loop_around(op) in inner for op in set(subscripts) - set(strided)):
        raise NotVectorisable  # it would gather for iterations that have finished
    if _largest([x for op in masked for x in op.results if x in varying]) > _MAX_MASKED:
        raise NotVectorisable
    sums = (x.value for x in loop.writes.values() if x.sign and x.op not in {*masked, *subscripts})
    terms = [x for x in sums if x]
    products = {x for x in terms if x.has_one_use() and factors_of(x, varying)}
    if _largest([x for x in terms if x not in products]) > _MAX_TERM:
        raise NotVectorisable
    computed = (x for op in inside if op not in strided for x in defined_by(op))
    size = _largest([x for x in computed if x in varying and x not in products])
    bounding = (op for op in strided if _covers_stored_elements(loop, op))
    accessed = max((TensorType(selection_of(op).shape, "bool").size for op in bounding), default=0)
    if not inner and size <= accessed:  # so no temporary is larger than some array
        return 0
    diverges = any(op in masked for op in inner)
    block = (_DIVERGING if diverges else _WITH_LOOPS if inner else _STRAIGHT_LINE) // size
    if (block if not inner else min(block, most)) < _MIN_BLOCK and (inner or most > block):
        raise NotVectorisable
    if most <= 2 * block:
        return 0
    # With a divisor, no code is needed for a last, shorter block.
    fitting = (n for n in range(block, block * 3 // 4, -1) if most % n == 0)
    return block if loop.count.terms or diverges else next(fitting, block)


def _covers_stored_elements(loop: IndependentLoop, access: Op) -> bool:
    """Whether the array holds a separate part in memory for each iteration, or else it raises."""
    array = access.operands[0]
    while (op := producer(array)) and op.has(Trait.VIEW):
        if op.definition in (pd_op.expand, pd_op.expand_as):
            return False
        array = op.operands[0]
    return access.parent is loop.loop.body or is_in_range(access, loop.ranges)


def _pays_at_run_time(loop: IndependentLoop, inside: Sequence[Op]) -> bool:
    """For a count that is not a constant, so that the ops go behind a test of it."""
    if loop.ranges.interval(loop.count)[1] < _MIN_DYNAMIC_COUNT:
        return False
    # A count that is read from an array, as for a row of a sparse matrix, is mostly small.
    is_read = any((op := producer(x)) and op.definition in READS for x in loop.count.terms)
    # Behind the test, invariant work could no longer leave the loops around this one.
    work = (op for op in inside if op.operands and op.definition not in READS)
    has_invariant = any(is_large(x) and x not in loop.changing for op in work for x in op.results)
    return not (has_invariant or (is_read and loop_around(loop.op)))


def _largest(values: Sequence[SSAValue]) -> int:
    kinds = [x.type for x in values if isinstance(x.type, TensorType)]
    if not all(kind.is_static for kind in kinds):
        raise NotVectorisable
    return max([1, *(kind.size for kind in kinds)])


def _in_blocks(loop: IndependentLoop, varying: Divergence, block: int) -> list[Value]:
    variables = [x for x in loop.loop.variables if x.arg is not loop.counter]
    start, count = loop.ranges.form(loop.loop.starts[loop.counter.index]), loop.count
    values = handles(x.start for x in variables)

    def some(done: Linear, count: Linear, values: Sequence[Value]) -> list[Value]:
        iterations = Iterations(loop, varying, start + done * loop.step, count)
        return iterations(dict(zip((x.arg for x in variables), values)))

    def whole_block(number: Value, *values: Value) -> list[Value]:
        return some(Linear.of(number.ssa) * block, Linear(block), values)

    done = Linear(0)
    if block:  # if the count is not known, the last block is never empty
        blocks = evaluate(count - bool(count.terms)) // block
        values = count_up(blocks, whole_block, values)
        done = (Linear.of(blocks.ssa) if count.terms else Linear(blocks)) * block
    if done != count:
        values = some(done, count - done, values)
    values.insert(loop.counter.index, as_tensor(evaluate(start + count * loop.step)))
    return values


def _replace(loop: Op, values: Sequence[Value], is_held: bool) -> None:
    """If a caller may hold the results of `loop`, they become those of copies of the `values`."""
    for result, value in zip(loop.results, values):
        replace_uses(result, value.ssa)
        if is_held:
            with Builder.before(loop), derived_from(loop):
                adopt_result(pd_op.assign.create([value], [value.type], {}), result)
    erase(loop)
