"""Preparation for native code: static shapes, larger matrix products in loops, shorter sums.

It runs mask predication, size bounding, row product hoisting and product batching. Then it splits
each long `add_n`, so that terms are added soon after they are computed:

    %s = add_n(%t0, ..., %t15)   ->   %0 = add_n(%t0, ..., %t8); ...; %s = add_n(%0, %t9, ...)
"""

from __future__ import annotations

from xdsl.ir import Block, SSAValue

from pir.core.building.builder import Builder, derived_from
from pir.core.building.value import handles
from pir.core.operation import Op, loop_around, ops_of
from pir.core.program import Program
from pir.dialects import pd_op
from pir.lowering.bounded_sizes.rewriting import bound_sizes
from pir.lowering.passes.product_batching import batch_products
from pir.lowering.passes.row_product_hoisting import hoist_row_products
from pir.transforms import simplify
from pir.transforms.cost_model import FOR_NATIVE_CODE
from pir.transforms.mask_predication.groups import Group, is_dynamic
from pir.transforms.mask_predication.rewriting import predicate_masks
from pir.transforms.specialise import building_kernels

_MAX_TERMS = 8  # that one `add_n` adds to the running total


def prepare_for_native(program: Program) -> None:
    """Runs on a simplified program with static shapes, before outlining."""
    make_shapes_static(program)
    if hoist_row_products(program) + batch_products(program):
        simplify(program, final=True)
    _split_long_sums(program.block)


def make_shapes_static(program: Program) -> None:
    """Gives `x[mask]` and its like static shapes where that is cheap, so that they compile."""

    def has_dynamic_shape(op: Op) -> bool:
        """`x[i:j] = 0` has none. Native code runs it as it is, at the cost of the slice."""
        return any(map(is_dynamic, (*op.operands, *op.results)))

    def is_in_loop(group: Group) -> bool:
        """Elsewhere, array kernels cost less than compiling would."""
        return any(loop_around(op) and has_dynamic_shape(op) for op in group.ops)

    with building_kernels(native=True):
        if predicate_masks(program.block, FOR_NATIVE_CODE, has_dynamic_shape, is_final=True):
            simplify(program, final=True)
        if bound_sizes(program, is_in_loop):
            simplify(program, final=True)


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
