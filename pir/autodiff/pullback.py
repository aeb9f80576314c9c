"""A run of consecutive ops, differentiated as a function of some of the values before it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self, cast

from pir.autodiff.activity import Activity
from pir.autodiff.cotangents import Cotangent
from pir.autodiff.reverse_mode import backpropagate
from pir.core.building.builder import current_builder, state
from pir.core.building.transactions import prune, transaction
from pir.core.building.value import Value
from pir.core.cloning import Cloner
from pir.core.operation import Op


class Recording:
    """Notes the ops that are built inside `with Recording(inputs):`."""

    def __init__(self, inputs: Sequence[Value] = ()) -> None:
        self.inputs = list(inputs)
        self.block = current_builder().block
        self._builders = list(state.builders)

    def __enter__(self) -> Self:
        self._before = current_builder().latest_op
        current_builder().__enter__()
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        try:
            self._last = current_builder().latest_op
            if kind is None:
                self.finish()
                self._last = current_builder().latest_op
        finally:
            current_builder().__exit__()

    def finish(self) -> None:
        """May rewrite the ops, once all are there."""

    @property
    def ops(self) -> list[Op]:
        """Found anew each time, since differentiating adds tapes among them."""
        ops, op = [], self._last
        while op is not None and op is not self._before:
            ops.append(op)
            op = cast(Op | None, op.prev_op)
        return ops[::-1]

    def pull_back(self, seeds: Sequence[tuple[Value, Cotangent]]) -> list[Value]:
        """The gradients of the inputs, given pairs of an output and its cotangent."""
        ops = self.ops
        if state.builders != self._builders or current_builder().block is not self.block:
            # In a loop, or in another recording, this may run many times; a tape is popped once.
            cloner = Cloner()
            with Recording(self.inputs) as again:
                cloner.copy(ops)
            return again.pull_back([(cloner[output], seed) for output, seed in seeds])
        activity = Activity(ops, [x.ssa for x in self.inputs], [x.ssa for x, _ in seeds])
        with transaction() as built:
            grads = backpropagate(ops, seeds, activity)
            gradients = [grads.rounded(x.ssa) for x in self.inputs]
        prune(built, [x.ssa for x in gradients])
        return gradients
