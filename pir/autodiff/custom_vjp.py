"""Users' own gradient rules, called only once a gradient is needed: a rule often calls itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from xdsl.ir import SSAValue

from pir.core.building.builder import Builder
from pir.core.building.transactions import set_operands, transaction
from pir.core.building.value import Value, handles
from pir.core.definition import unpack
from pir.core.diagnostics.errors import Error
from pir.core.ir.attributes import Labelled
from pir.core.operation import Op, captured, erase, outer_values, producer, walk
from pir.dialects import pd_op
from pir.dialects.pd_op.control.custom_gradient import Backward, Forward

T = TypeVar("T")


def attach_rule(
    name: str, forward: Forward, args: Sequence[Value], ops: Sequence[Op], results: Sequence[Value]
) -> Sequence[Value]:
    """`results`, which `ops` made from `args`, with the gradient that `forward` gives.

    What `ops` close over becomes an operand too: a gradient by that is an error, not a zero.
    """
    made = {x for op in ops for x in op.results}
    read = [*outer_values(ops), *(x.ssa for x in results if x.ssa not in made)]
    passed = {x.ssa for x in args}
    closure = list(dict.fromkeys(x for x in read if x not in passed))

    def with_closure(inputs: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value], Backward]:
        """The op may have been copied, so that the Python closures hold outdated values."""
        now = inputs[len(args) :]
        outs, residuals, backward = _rebound(closure, now, lambda: forward(inputs[: len(args)]))
        current = dict(zip(handles(closure), now))

        def way_back(saved: Sequence[Value], grads: Sequence[Value]) -> Sequence[Value | None]:
            own, now = saved[: len(residuals)], saved[len(residuals) :]
            return [*_rebound(closure, now, lambda: backward(own, grads)), *[None] * len(now)]

        return outs, [*(current.get(x, x) for x in residuals), *now], way_back

    rule = Labelled(name, with_closure)
    operands = *args, *handles(closure), *results
    return unpack(pd_op.custom_vjp.build(*operands, rule=rule, results=len(results)))


def _rebound(old: Sequence[SSAValue], new: Sequence[Value], build: Callable[[], T]) -> T:
    with transaction() as built:
        answer = build()
    current = {before: now.ssa for before, now in zip(old, new)}
    for op in built:
        if op.parent is not None:
            op.operands = [current.get(x, x) for x in op.operands]
    return answer


def rule_of(op: Op) -> Forward:
    rule = op.attrs["rule"]
    if not isinstance(rule, Labelled):
        raise Error(
            f"the rule of {rule} is Python code, which text does not keep",
            hint="differentiate the program before it is saved, printed or pickled",
        ).at(op)
    forward: Forward = rule.attached
    return forward


def apply_rule(op: Op, grads: Sequence[Value]) -> Sequence[Value | None]:
    """Have `op` take its results from the rule's forward half, and build the backward half."""
    inputs, primals = op.operands[: -len(op.results)], op.operands[-len(op.results) :]
    with Builder.before(op) as ahead, transaction() as forward_ops:
        outs, residuals, backward = rule_of(op)(handles(inputs))
    if tuple(x.type for x in outs) != op.result_types:
        raise Error(
            f"the forward rule of {op.attrs['rule']} gives other types than the function",
            f"expected {', '.join(map(str, op.result_types))}",
            f"found    {', '.join(str(x.type) for x in outs)}",
        ).at(op)
    with transaction() as backward_ops:
        input_grads = backward(residuals, grads)
    built = [inner for inner in (*forward_ops, *backward_ops) if inner.parent is not None]
    # In a repeated iteration, an input may belong to a forward loop, until the tape replaces it.
    for x in set(outer_values(built)).difference(inputs, (grad.ssa for grad in grads)):
        ahead.require_visible(x)
    set_operands(op, [*inputs, *(x.ssa for x in outs)], then=lambda: _erase_unused(primals))
    return input_grads


def _erase_unused(values: Sequence[SSAValue]) -> None:
    """Dead code elimination would keep the function's own ops for their index checks."""
    pending: list[Any] = list(values)
    while pending:
        op = producer(pending.pop())
        if op is None or op.parent is None or any(x.first_use for x in op.results):
            continue
        if not any(inner.definition.has_effect for inner in walk([op])):
            pending += [*op.operands, *captured(op)]
            erase(op)
