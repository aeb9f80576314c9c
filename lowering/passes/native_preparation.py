"""Preparation for native code: runs the passes that rewrite loops, masks and products.

Then it splits each long `add_n`, so that terms are added soon after they are computed:

    %s = add_n(%t0, ..., %t15)   ->   %0 = add_n(%t0, ..., %t8); ...; %s = add_n(%0, %t9, ...)
"""

from __future__ import annotations

from xdsl.ir import Block, SSAValue

from pir.batching.loop_vectorisation import vectorise_loops
from pir.core.building.builder import Builder, derived_from
from pir.core.building.value import handles
from pir.core.operation import Op, ops_of
from pir.core.program import Program
from pir.dialects import pd_op
from pir.lowering.passes.complex_splitting import split_complex
from pir.lowering.passes.counter_reversal import reverse_counters
from pir.lowering.passes.double_buffering import double_buffer
from pir.lowering.passes.fusion_patterns import FOR_FUSION
from pir.lowering.passes.product_batching import batch_products
from pir.lowering.passes.row_product_hoisting import hoist_row_products
from pir.lowering.passes.shape_propagation import propagate_shapes
from pir.lowering.passes.store_forwarding import forward_stores
from pir.transforms import simplify
from pir.transforms.cost_model import FOR_NATIVE_CODE
from pir.transforms.mask_predication.rewriting import predicate_masks
from pir.transforms.specialise import building_kernels

_MAX_TERMS = 8  # that one `add_n` adds to the running total


def prepare_for_native(program: Program) -> None:
    """Runs on a simplified program, before outlining."""
    predicate_cheap_masks(program)
    with building_kernels(native=True):
        if reverse_counters(program) + propagate_shapes(program):
            simplify(program, final=True)
        if vectorise_loops(ops_of(program.block)):
            simplify(program, final=True)
    if split_complex(program):
        simplify(program, final=True)
    runs = hoist_row_products, batch_products, forward_stores, FOR_FUSION
    if sum(run(program) for run in runs):
        simplify(program, final=True)
    _split_long_sums(program.block)
    double_buffer(program)


def predicate_cheap_masks(program: Program) -> None:
    """Computes on all rows where that costs less than compacting those of a mask."""
    with building_kernels(native=True):
        if predicate_masks(program.block, FOR_NATIVE_CODE, _is_mask, is_final=True):
            simplify(program, final=True)


def _is_mask(op: Op) -> bool:
    return op.definition is pd_op.nonzero


def _split_long_sums(block: Block) -> None:
    """A sum of thousands of terms would keep them all in memory, and make one enormous loop."""
    ops = ops_of(block)
    # For each result, the position of the first op that can use it.
    arrival: dict[SSAValue, int] = {
        x: position + 1 for position, op in enumerate(ops) for x in op.results
    }
    for op in ops:
        for inner in op.blocks:
            _split_long_sums(inner)
        if op.definition is pd_op.add_n and len(op.operands) > _MAX_TERMS:
            total, *terms = handles(sorted(op.operands, key=lambda x: arrival.get(x, 0)))
            while len(terms) > _MAX_TERMS:
                group, terms[:_MAX_TERMS] = terms[:_MAX_TERMS], []
                place = ops[arrival.get(group[-1].ssa, 0)]
                with Builder.before(place), derived_from(op):
                    total = pd_op.add_n.build(total, *group)
            op.operands = [x.ssa for x in (total, *terms)]
