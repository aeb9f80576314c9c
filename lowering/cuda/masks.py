"""Boolean masks. CuPy's `nonzero` would wait for the count all by itself."""

from __future__ import annotations

from pir.core.builder import Builder, derived_from
from pir.core.operation import Op, loop_around, replace
from pir.core.program import Program
from pir.core.value import Value
from pir.dialects import pd_op
from pir.dialects.pd_op.sizes import unravel
from pir.lowering.cuda.placement import Placement, read_on_host
from pir.transforms import simplify
from pir.transforms.specialise import building_kernels
from pir.transforms.uncompact.costs import FOR_GPU
from pir.transforms.uncompact.masks import flat_mask
from pir.transforms.uncompact.rewriting import uncompact


def lower_masks(program: Program) -> None:
    placement = Placement(program.block)

    def would_wait(op: Op) -> bool:
        bounds = (op.operands[k] for k in read_on_host(op))
        return op.definition is pd_op.nonzero or not all(map(placement.is_on_host, bounds))

    with building_kernels():
        if uncompact(program.block, FOR_GPU, would_wait, is_final=True):
            simplify(program, final=True)
        for nonzero in [op for op in program.walk() if op.definition is pd_op.nonzero]:
            if loop_around(nonzero):
                _count_first(nonzero)


def _count_first(nonzero: Op) -> None:
    """The count is then a size like any other, which can share a wait."""
    with Builder.before(nonzero), derived_from(nonzero):
        mask = flat_mask(x := Value.of(nonzero.operands[0]))
        found = pd_op.searchsorted(pd_op.cumsum(mask), pd_op.iota(mask.sum()), "right")
        replace(nonzero, [pd_op.stack(unravel(found, x), 1).ssa])
