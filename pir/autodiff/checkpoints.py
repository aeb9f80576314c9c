"""Undoing a loop from a few saved states, with Griewank's binomial schedule.

The forward loop only counts its trips. With `s` states kept, `C(s + r, r)` trips are undone while
none is repeated more than `r` times, which is the least that is possible.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pir.autodiff.structured import add_trip_counter, repeat
from pir.core.copying import inline
from pir.core.errors import Error
from pir.core.operation import Op, captured
from pir.core.types import INT64, HandleType, TensorType
from pir.core.value import Tensor, Value, handles
from pir.dialects import cf, pd_op

# Given the state before a trip and the gradients after it, builds the gradients before it.
Undo = Callable[[Sequence[Value], Sequence[Value]], Sequence[Value]]

_COUNT = TensorType((), INT64)


def undo_from_checkpoints(
    loop: Op, undo: Undo, grads: Sequence[Value], grad_types: Sequence[TensorType]
) -> list[Value]:
    """Call `undo` for each trip of `loop`, last to first, and give the final gradients."""
    if any(isinstance(x.type, HandleType) for x in captured(loop)):
        raise Error("a loop with checkpoints repeats trips, so it cannot use an outer stack").at(
            loop
        )
    _, trips = add_trip_counter(loop)
    types = [_COUNT, *(x.type for x in handles(loop.results))]
    stack, inlet, outlet = cf.stack_create()
    cf.tuple_push(inlet, [0, *handles(loop.operands[1:])])

    def advance(stop: Tensor, time: Value, *state: Value) -> list[Value]:
        def trip(time: Value, *state: Value) -> list[Value]:
            return [time + 1, *inline(loop.blocks[0], state)[1:]]

        return repeat(lambda time, *state: time < stop, trip, [time, *state], types)

    def undo_last(left: Value, *grads: Value) -> list[Value]:
        def save_and_advance(time: Value, *state: Value) -> list[Value]:
            slots = loop.attrs["checkpoints"] + 1 - cf.stack_size(stack)
            cf.tuple_push(inlet, [time, *state])
            return advance(time + _stride(left - time, slots), time, *state)

        latest = cf.tuple_pop(outlet, types)
        _, *state = repeat(lambda time, *state: time < left - 1, save_and_advance, latest, types)
        return [left - 1, *undo(state, grads)]

    return repeat(lambda left, *_: left > 0, undo_last, [trips, *grads], [_COUNT, *grad_types])[1:]


def _stride(trips: Value, slots: Value) -> Any:
    """How far to go to the next checkpoint, with `trips` to undo and `slots` counting this one."""

    def reach(repeats: Value, with_one_less: Value) -> Tensor:
        return with_one_less * (slots + repeats) // repeats

    # `ahead` is C(slots + repeats - 1, slots), for the fewest repeats that reach all the trips.
    repeats, ahead = repeat(
        lambda *pair: reach(*pair) < trips, lambda *pair: [pair[0] + 1, reach(*pair)], [1, 1]
    )
    return pd_op.minimum(ahead, trips - ahead * slots // (slots + repeats - 1))
