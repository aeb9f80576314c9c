"""Device placement: which values of a program for a CUDA place stay on the host.

Python runs the control flow, so it must read every condition and size, and reading one from the
device is a synchronisation. This analysis keeps them on the host, with the counters and indices
that they come from, unless they depend on device data. A counted loop then never synchronises.

    %y = multiply(%x, %x)          %y = multiply:cuda0(%x, %x)
    %j = add(%i, %one)        ->   %j = add:cpu(%i, %one)
    %more = less_than(%j, %n)      %more = less_than:cpu(%j, %n)
    yield(%more, %y, %j)           yield(%more, %y, %j)
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator

from xdsl.ir import Block, SSAValue

from pir.core.definition.inputs_outputs import Input
from pir.core.ir.interfaces import IfLike, LoopLike, RegionBranch
from pir.core.ir.types import TensorType, tensor_type
from pir.core.operation import Op, producer
from pir.core.support.graphs import Flow, FlowGraph
from pir.dialects import cf, pd_kernel, pd_op
from pir.dialects.pd_op.indexing.read_write import index_operands
from pir.lowering.cuda.indexing import bound_operands
from pir.lowering.places import CPUPlace

HOST = CPUPlace.kind
_MAX_ON_HOST = 4096  # elements; a guess at what NumPy computes in the time of one launch


class Placement:
    """A value is on the host if the host needs it and it depends on no device data.

    A feed of one element counts as host data. Parameters and all other feeds are device data.
    """

    def __init__(self, block: Block) -> None:
        ops = list(pd_kernel.interpreted_ops(block))
        computing = [op for op in ops if not _gives_host_data(op)]
        graph = FlowGraph(flow for op in computing for flow in _constraints(op))
        on_device = graph.downstream_of(x for op in computing for x in _device_data(op))
        wanted = (x for op in ops for x in _wanted_on_host(op) if x not in on_device)
        self._on_host = graph.upstream_of(wanted)

    def is_on_host(self, value: Hashable) -> bool:
        return value in self._on_host

    def runs_on_host(self, op: Op) -> bool:
        return op.definition.needs_host or any(map(self.is_on_host, op.results))

    def demands(self, op: Op) -> Iterator[tuple[int, bool]]:
        """For each operand whose contents `op` reads, whether they must be on the host."""
        # These go wherever the given value or stack slot is, not where `op` runs.
        follows: dict[int, Hashable] = dict(_variables(op))
        follows |= {k: op.operands[k] for k in _scalar_indices(op)}
        host_reads, ignored = _read_on_host(op), op.definition.shape_only(op)
        for k, x in enumerate(op.operands):
            if isinstance(x.type, TensorType) and k not in ignored:
                is_host = self.is_on_host(follows[k]) if k in follows else self.runs_on_host(op)
                yield k, is_host or k in host_reads


def _read_on_host(op: Op) -> Collection[int]:
    """The operands that Python itself reads: conditions, sizes and the bounds of slices."""
    if cf.owner_of(op).implements(LoopLike) or op.implements(IfLike):
        return (0,)
    takes_sizes = op.definition in (pd_op.iota, pd_op.full_with_tensor)
    if op.definition.needs_host or takes_sizes:
        return range(len(op.operands))
    return bound_operands(op)


def is_input(value: SSAValue) -> bool:
    """A feed or a parameter is wherever the caller has it."""
    op = producer(value)
    return op is not None and isinstance(op.definition, Input)


def _constraints(op: Op) -> Iterator[Flow]:
    """The data flow of `op`, with edges both ways between values that must share a place."""
    for sources, targets in op.definition.flows(op):
        yield sources, targets
        together = [*sources, *targets] if op.definition is cf.tuple_pop else targets
        yield together, together


def _scalar_indices(op: Op) -> list[int]:
    return [k for k in index_operands(op) if not tensor_type(op.operands[k]).ndim]


def _variables(op: Op) -> Iterable[tuple[int, Hashable]]:
    """The operands that become loop variables, results of a branch or entries of a stack."""
    if op.definition is cf.tuple_push:
        return ((k, cf.Slot(cf.stack_of(op), k - 1)) for k in range(1, len(op.operands)))
    if (owner := cf.owner_of(op)).implements(RegionBranch) and op in RegionBranch.of(owner).senders:
        return RegionBranch.of(owner).sent_by(op)
    return ()


def _gives_host_data(op: Op) -> bool:
    definition = op.definition
    return definition.needs_host or definition in (cf.has_elements, cf.stack_size)


def _device_data(op: Op) -> Iterable[SSAValue]:
    definition, tensors = op.definition, [x for x in op.results if isinstance(x.type, TensorType)]
    if isinstance(definition, Input):
        return (x for x in tensors if definition is not pd_op.data or tensor_type(x).size != 1)
    if definition is pd_kernel.jit_kernel or not definition.is_built_in:
        return tensors
    return (x for x in tensors if not 0 <= tensor_type(x).size <= _MAX_ON_HOST)


def _wanted_on_host(op: Op) -> Iterator[Hashable]:
    yield from (op.operands[k] for k in (*_read_on_host(op), *_scalar_indices(op)))
    yield from (variable for k, variable in _variables(op) if _is_counter(op.operands[k]))
    yield from op.results if _gives_host_data(op) else ()


def _is_counter(value: SSAValue) -> bool:
    return tensor_type(value).size == 1 and not tensor_type(value).is_inexact
