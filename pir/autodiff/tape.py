"""The tape: a backward region gets forward values from a stack, or rematerialises them.

while {                         while {
  %y = exp(%x)                    %y = exp(%x); cf.tuple_push(%inlet, %y)
}                          ->   }
while { exp_grad(%y, %g) }      while { exp_grad(cf.tuple_pop(%outlet), %g) }
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from xdsl.ir import Block, SSAValue

from pir.core.building.builder import Builder, derived_from
from pir.core.building.value import Tensor, Value, handles
from pir.core.ir.interfaces import LoopLike
from pir.core.ir.traits import Trait
from pir.core.ir.types import TensorType, tensor_type
from pir.core.operation import Op, ancestors, block_of, contents_read, ops_of, producer, walk
from pir.core.support.graphs import reachable
from pir.dialects import cf, pd_op

_MIN_WEIGHED_BYTES = 1 << 15  # a smaller value stays in the cache, so saving it costs little
_CHEAP_SHARE, _EXPENSIVE_SHARE = 1 / 16, 3 / 4  # what computing an element costs beside saving it


class Tape:
    """The stack for one region of a forward op.

    Every tape is created in `root`, the block being differentiated, however deep its region is.
    So a nested loop allocates nothing for each iteration of the loop around it.
    """

    def __init__(self, op: Op, root: Block) -> None:
        self.op = op
        self.root = root

    @cached_property
    def handles(self) -> Any:
        outermost = next(op for op in (self.op, *ancestors(self.op)) if op.parent is self.root)
        with Builder.before(outermost):
            return cf.stack_create(mirrored=True)

    @cached_property
    def _size_on_entry(self) -> Tensor:
        stack = self.handles.stack
        with Builder.before(self.op):
            return cf.stack_size(stack)

    def has_iterations(self) -> Tensor:
        """Whether this run of the forward loop has an iteration left to reverse."""
        if self.op.parent is self.root:
            return cf.has_elements(self.handles.stack)
        return cf.stack_size(self.handles.stack) > self._size_on_entry

    def connect(self, forward: Block, backward: Block) -> None:
        """`backward` was built reading values of `forward` directly. Make that valid."""
        readers = [op for op in walk(backward) if any(block_of(x) is forward for x in op.operands)]
        needed = [x for op in readers for x in contents_read(op) if block_of(x) is forward]
        again, saved = self._plan(forward, backward, needed)
        read = (x for op in (*readers, *again) for x in op.inputs)
        shaped = dict.fromkeys(x for x in read if block_of(x) is forward)
        for x in (*saved, *(result for op in again for result in op.results)):
            shaped.pop(x, None)
        # A value read only for its shape is replaced by zeros, which take no memory.
        dynamic = [x for x in shaped if not tensor_type(x).is_static]

        available: dict[SSAValue, Value] = {}
        start = Builder(backward)
        start.set_insertion_point_to_start(backward)
        if saved or dynamic or self.op.implements(LoopLike):
            inlet, outlet = self.handles.inlet, self.handles.outlet
            with Builder(forward):
                cf.tuple_push(inlet, [*handles(saved), *map(pd_op.zeros_like, handles(dynamic))])
            with start:
                available.update(zip((*saved, *dynamic), cf.tuple_pop(outlet)))
        with start:
            available |= {x: pd_op.zeros_like(Value.of(x)) for x in shaped if x not in available}
            for op in again:
                operands = [available.get(x, Value.of(x)) for x in op.inputs]
                with derived_from(op):
                    copy = op.definition.create(operands, op.result_types, op.attrs)
                available.update(zip(op.results, handles(copy.results)))
        for op in readers:
            op.operands = [available[x].ssa if x in available else x for x in op.operands]

    def _plan(
        self, forward: Block, backward: Block, needed: Iterable[SSAValue]
    ) -> tuple[list[Op], list[SSAValue]]:
        """The ops to repeat and the values to save, whichever costs less for each value.

        Prices are in bytes of tape. An integer scalar is free: saving `i` beats saving `xs[i]`.
        """
        at_hand = set(needed) | {x for op in walk(backward) for x in contents_read(op)}
        prices: dict[SSAValue, float] = {}  # of what is computed again
        invariant: set[SSAValue] = set()
        repeatable: set[Op] = set()

        def price(x: SSAValue, reader: Op) -> float:
            is_free = x in at_hand or self._is_free(x, reader, forward)
            return 0 if is_free else prices.get(x, _bytes(x) or math.inf)

        for op in ops_of(forward):
            if op.definition.has_effect or op.regions or not _repeats_exactly(op):
                continue
            is_invariant = self.op.implements(LoopLike) and all(
                x in invariant or block_of(x) is not forward for x in op.inputs
            )
            saving = sum(map(_bytes, op.results))
            repeating = sum(price(x, op) for x in set(contents_read(op)))
            if repeating or not (is_invariant or op.has(Trait.CHEAP)):
                repeating += _work(op)
            if not repeating or repeating < saving:
                repeatable.add(op)
                prices.update(dict.fromkeys(op.results, repeating))
                invariant.update(op.results if is_invariant else ())

        def ingredients(x: SSAValue) -> list[SSAValue]:
            op = producer(x)
            return contents_read(op) if op in repeatable else []

        used = reachable(needed, ingredients)
        again = [
            op for op in ops_of(forward) if op in repeatable and not used.isdisjoint(op.results)
        ]
        defined = [
            *forward.args,
            *(x for op in ops_of(forward) if op not in repeatable for x in op.results),
        ]
        return again, [x for x in defined if x in used]

    def _is_free(self, x: SSAValue, reader: Op, forward: Block) -> bool:
        kind, defined_in = tensor_type(x), block_of(x)
        if kind.size == 1 and kind.dtype.kind == "i":
            return True
        if defined_in is forward:
            return False
        if defined_in is self.root or not self.root.is_ancestor(defined_in or forward):
            return True
        # It would go on the tape of an outer region, which pays unless only a part of it is read.
        return kind.is_static and kind.size <= tensor_type(reader.results[0]).size


def _bytes(x: SSAValue) -> int:
    """Zero where they are not known."""
    return tensor_type(x).nbytes if tensor_type(x).is_static else 0


def _work(op: Op) -> float:
    """What it costs to run `op`, as the bytes that go to memory and back in that time."""
    definition, nbytes = op.definition, max(map(_bytes, (*op.results, *op.inputs)))
    if definition.has(Trait.VIEW):
        return 0
    if not definition.has(Trait.CHEAP, Trait.ELEMENTWISE) or nbytes < _MIN_WEIGHED_BYTES:
        return math.inf
    return nbytes * (_CHEAP_SHARE if definition.has(Trait.CHEAP) else _EXPENSIVE_SHARE)


def _repeats_exactly(op: Op) -> bool:
    """A repeat may round otherwise, which must not flip a condition or shift an index."""
    types = [x.type for x in op.results]
    if not types or not all(isinstance(kind, TensorType) for kind in types):
        return False
    decides = (
        not all(tensor_type(x).is_inexact for x in op.results) or not op.definition.differentiable
    )
    return not (decides and any(tensor_type(x).is_inexact for x in contents_read(op)))
