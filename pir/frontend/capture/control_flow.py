"""Loops and branches. In a trace they become ops, and outside one they run at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, cast

from pir.core.building.builder import Builder, is_building
from pir.core.building.transactions import atomic, discard, transaction
from pir.core.building.value import Tensor, Value
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import INT64, DType, TensorType
from pir.core.operation import add_results
from pir.dialects import cf, pd_op
from pir.dialects.pd_op.control.control_flow import Loop
from pir.dialects.pd_op.elementwise.python_numbers import bound_of_counter
from pir.dialects.pd_op.support.promotion import common_dtype, convert
from pir.frontend.capture.callables import require_takes
from pir.frontend.capture.eager_control_flow import run_branch, run_loop
from pir.frontend.capture.tracing import as_value, as_weak_as, flatten_values, users
from pir.frontend.trees import Structure, flatten

State = tuple[Any, ...]


def _as_state(state: Any) -> State:
    if not isinstance(state, tuple | list):
        raise Error(
            f"a loop's state must be a tuple, not {type(state).__name__}",
            hint="for one value write (x,), and have the body return (x,) too",
        )
    return tuple(state)


def _next_state(structure: Structure, returned: Any) -> list[Any]:
    hint = "return a tuple like the state; for one value, write (x,)"
    return structure.leaves_of(returned, "what the loop's body returns", hint)


@atomic
def while_loop(
    test: Callable[..., Tensor],
    body: Callable[..., Any],
    state: Sequence[Any],
    checkpoints: int | None = None,
) -> State:
    """`while test(*state): state = body(*state)`, giving the last state.

    A Python number in `state` takes the dtype that the body gives it. With `checkpoints=n`, the
    gradient keeps about n states and recomputes the others, instead of taping every iteration.
    """
    state = _as_state(state)
    leaves, structure = flatten(state)
    for function, what in ((test, "the loop's test"), (body, "the loop's body")):
        require_takes(function, what, len(state), "lambda x, y: ... for the state (x, y)")
    pd_op.while_.check_checkpoints(checkpoints)
    if not is_building():
        return cast(State, run_loop(test, lambda *now: _next_state(structure, body(*now)), state))

    test, body = users(test), users(body)
    # A fixpoint over the dtypes. Each round promotes a Python number, so it terminates.
    starts = [as_value(leaf, "the loop's state") for leaf in leaves]
    while True:
        with transaction() as built:
            cond = as_value(test(*structure.build(starts)), "the loop's condition")
            loop = pd_op.while_(cond, starts, checkpoints=checkpoints)
            with Builder(loop.body):
                returned = body(*structure.build(map(as_weak_as, loop.args, starts)))
                nexts = [as_value(x, "the body's result") for x in _next_state(structure, returned)]
                wanted = list(map(_joined_dtype, starts, nexts))
                if wanted == [(x.dtype, x.weak) for x in starts]:
                    _yield_state(loop, starts, nexts, lambda values: test(*structure.build(values)))
                    return cast(State, structure.build(map(as_weak_as, loop.results, starts)))
        discard(built)
        starts = [_retyped(x, *kind) for x, kind in zip(starts, wanted)]


def _yield_state(
    loop: Loop, starts: Sequence[Value], nexts: Sequence[Value], test: Callable[..., Tensor]
) -> None:
    nexts = [
        _retyped(x, start.dtype, start.weak)
        if x.weak and common_dtype(start, x) == start.dtype
        else x
        for start, x in zip(starts, nexts)
    ]
    cf.yield_([as_value(test(nexts), "the loop's condition"), *nexts])


def _joined_dtype(start: Value, updated: Value) -> tuple[DType, bool]:
    """The dtype of a loop variable after an iteration, and whether it is still a Python number."""
    if not start.weak:
        return start.dtype, False
    return common_dtype(start, updated), updated.weak


def _retyped(x: Value, dtype: DType, weak: bool) -> Value:
    if (x.dtype, x.weak) == (dtype, weak):
        return x
    retyped: Value = pd_op.assign(x) if x.dtype == dtype else convert(x, dtype)
    retyped.weak = weak
    return retyped


def _as_bound(bound: Any) -> Tensor:
    """A bound of a counted loop, which like those of `range` acts as a Python integer."""
    value = as_value(bound, "a bound of fori_loop")
    if value.dtype.kind not in "iu" or value.size != 1:
        raise Error(
            f"a bound of fori_loop must be one integer, not {value.dtype}{list(value.shape)}"
        )
    if not isinstance(value, Value):
        return value.item()
    return _retyped(value.reshape(()) if value.ndim else value, INT64, True)


@atomic
def fori_loop(
    start: Any,
    stop: Any,
    body: Callable[..., Any],
    state: Sequence[Any],
    checkpoints: int | None = None,
) -> State:
    """`for i in range(start, stop): state = body(i, *state)`, giving the last state."""
    start, stop, state = _as_bound(start), _as_bound(stop), _as_state(state)
    structure = flatten(state)[1]
    require_takes(
        body, "the loop's body", len(state) + 1, "lambda i, x, y: ... for the state (x, y)"
    )

    def step(i: Tensor, *state: Any) -> State:
        if isinstance(i, Value):
            i.bound = bound_of_counter(start, stop)
        updated = structure.build(_next_state(structure, users(body)(i, *state)))
        return (*updated, i + 1)

    # The counter goes last, so that errors number the loop variables as the user does.
    last = while_loop(
        lambda *state: state[-1] < stop,
        lambda *state: step(state[-1], *state[:-1]),
        (*state, start),
        checkpoints,
    )
    return last[:-1]


@atomic
def cond(test: Tensor, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
    """`yes() if test else no()`. Both must give the same shapes and dtypes, nested alike."""
    for function in (yes, no):
        require_takes(function, "a branch of cond", 0, "lambda: a, lambda: b")
    if not is_building():
        return run_branch(test, yes, no)
    if isinstance(test, bool):
        return users(yes if test else no, is_inline=True)()
    yes, no = users(yes), users(no)
    branch = pd_op.if_(test)
    with Builder(branch.then_block):
        first, structure = flatten_values(yes(), "a branch's result")
    with Builder(branch.else_block):
        leaves = structure.leaves_of(no(), "the second branch's result")
        second = [as_value(x, "a branch's result") for x in leaves]

    dtypes = [common_dtype(a, b) if a.weak or b.weak else a.dtype for a, b in zip(first, second)]
    add_results(branch.op, list(map(_type_of_result, first, second, dtypes)))
    for block, values in zip(branch.op.blocks, (first, second)):
        with Builder(block):
            cf.yield_([convert(x, dtype) if x.weak else x for x, dtype in zip(values, dtypes)])
    for result, a, b in zip(branch.results, first, second):
        result.weak = a.weak and b.weak
    return structure.build(branch.results)


def _type_of_result(first: Value, second: Value, dtype: DType) -> TensorType:
    """The join of both types. If there is none, the first, so that `cf.yield` reports it."""
    kind = first.type.with_dtype(dtype)
    return kind if kind.is_static and second.type.is_static else kind.join(second.type) or kind
