"""Where a native region may try plain products in place of `absorbing_multiply`.

The two differ only where the plain one gives NaN, which is rare. If that NaN cannot vanish on its
way to a result without being harmless, a look at the results tells whether the guess was right.
"""

from __future__ import annotations

from typing import NamedTuple

from xdsl.ir import Block, SSAValue

from pir.core.flows import FlowGraph
from pir.core.operation import Op, terminator, walk
from pir.core.types import tensor_type
from pir.dialects import cf, pd_op
from pir.dialects.debug.meters import Metering


class Guess(NamedTuple):
    products: frozenset[Op] = frozenset()
    #: A NaN in one of these means that the region must run again, without the guess.
    witnesses: tuple[SSAValue, ...] = ()


def guess_for(body: Block) -> Guess:
    ops = [op for op in walk(body) if not op.definition.is_terminator]
    products = [op for op in ops if op.definition is pd_op.absorbing_multiply]
    if not products or not all(map(_can_run_twice, ops)):
        return Guess()
    graph = FlowGraph(flow for op in ops for flow in op.definition.flows(op))
    exact = graph.upstream_of(x for op in ops if not _keeps_nan(op) for x in op.inputs)
    guessed = [op for op in products if op.results[0] not in exact]
    tainted = graph.downstream_of(op.results[0] for op in guessed)
    results = dict.fromkeys(terminator(body).operands)
    return Guess(frozenset(guessed), tuple(x for x in results if x in tainted))


def _moves_values(op: Op) -> bool:
    definition = op.definition
    return bool(op.regions) or cf.is_stack_op(definition)


def _can_run_twice(op: Op) -> bool:
    is_meter = isinstance(op.definition, Metering)  # a profile counts only after a first run
    return _moves_values(op) or is_meter or not op.definition.has_effect


def _keeps_nan(op: Op) -> bool:
    """Conditions and indices need no care: what turns a float into one does not keep NaN."""
    definition = op.definition
    return _moves_values(op) or (
        (definition.keeps_nan or definition.is_view)
        and all(tensor_type(x).is_float for x in op.results)
    )
