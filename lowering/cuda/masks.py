"""Sizes that depend on device data. CuPy's `nonzero` would wait for the count all by itself."""

from __future__ import annotations

from collections.abc import Iterable

from xdsl.ir import SSAValue

from pir.core.builder import Builder, derived_from
from pir.core.operation import Op, loop_around, producer, replace, walk
from pir.core.program import Program
from pir.core.value import Value
from pir.dialects import cf, pd_op
from pir.dialects.pd_op.sizes import unravel
from pir.lowering.bounded_sizes.rewriting import bound_sizes, makes_size
from pir.lowering.cuda.placement import Placement, read_on_host
from pir.transforms import simplify
from pir.transforms.allowances import FOR_GPU
from pir.transforms.specialise import building_kernels
from pir.transforms.uncompact.masks import flat_mask
from pir.transforms.uncompact.rewriting import uncompact


def lower_masks(program: Program) -> None:
    """Rows in place take few more launches. Padding takes many, so it is for crowded trips."""
    with building_kernels():
        waits = _Waits(program)
        if uncompact(program.block, FOR_GPU, waits.is_affected_by, is_final=True):
            simplify(program, final=True)
            waits = _Waits(program)
        if bound_sizes(program, lambda group: waits.may_add_up(group.sources), for_gpu=True):
            simplify(program, final=True)
        for nonzero in [op for op in program.walk() if op.definition is pd_op.nonzero]:
            if loop_around(nonzero):
                _count_first(nonzero)


class _Waits:
    def __init__(self, program: Program) -> None:
        self._placement = Placement(program.block)
        loops = (op for op in program.walk() if op.definition.is_loop)
        self._in_crowded_trips = set(walk(list(filter(self._is_crowded, loops))))

    def is_affected_by(self, source: Op) -> bool:
        return bool(self._decisions(source)) or self.may_add_up([source])

    def may_add_up(self, sources: Iterable[Op]) -> bool:
        return not self._in_crowded_trips.isdisjoint(sources)

    def _decisions(self, op: Op) -> list[SSAValue]:
        if op.definition is pd_op.nonzero:
            return [op.results[0]]
        read = (op.operands[k] for k in read_on_host(op))
        return [x for x in read if not self._placement.is_on_host(x)]

    def _is_crowded(self, loop: Op) -> bool:
        """Whether a decision of a trip might come after another, or after what cannot run early."""
        ops = list(walk(loop.blocks[0]))[:-1]  # the next trip's condition is always read
        decisions = {x for op in ops for x in self._decisions(op) if not _is_popped(x)}
        has_hurdle = any((op.regions or makes_size(op)) and not self._decisions(op) for op in ops)
        return bool(decisions) and len(decisions) + has_hurdle > 1


def _is_popped(x: SSAValue) -> bool:
    return (op := producer(x)) is not None and op.definition is cf.tuple_pop


def _count_first(nonzero: Op) -> None:
    """The count is then a size like any other, which can share a wait."""
    with Builder.before(nonzero), derived_from(nonzero):
        mask = flat_mask(x := Value.of(nonzero.operands[0]))
        found = pd_op.searchsorted(pd_op.cumsum(mask), pd_op.iota(mask.sum()), "right")
        replace(nonzero, [pd_op.stack(unravel(found, x), 1).ssa])
