"""Rewriting programs that an earlier release saved, so that they compute what they did then."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pir.core.building.builder import Builder, derived_from, fresh_state
from pir.core.building.transactions import discard, transaction
from pir.core.building.value import Tensor, Value, handles
from pir.core.definition import Attrs, OpDef
from pir.core.definition.composite import expand
from pir.core.definition.grad_op import GradOp
from pir.core.diagnostics.errors import Error
from pir.core.ir.attributes import Literal, freeze
from pir.core.ir.traits import Trait
from pir.core.ir.types import TensorType
from pir.core.operation import Op, replace
from pir.core.program import Program
from pir.core.support.graphs import FlowGraph
from pir.dialects import pd_op

UPGRADE = "upgrade pir to open it"


def _softmax_grad(out: Value, grad: Value, attrs: Attrs) -> Tensor:
    weighted = pd_op.absorbing_multiply(grad, out)
    total = pd_op.sum(weighted, attrs.get("axis"), keepdims=True)
    return weighted - pd_op.absorbing_multiply(total, out)


# These gradient ops once took no `x`.
_FROM_RESULT: dict[OpDef, Callable[[Value, Value, Attrs], Tensor]] = {
    pd_op.sigmoid_grad: lambda out, grad, _: pd_op.absorbing_multiply(grad, out * (1 - out)),
    pd_op.tanh_grad: lambda out, grad, _: pd_op.absorbing_multiply(grad, 1 - out * out),
    pd_op.softmax_grad: _softmax_grad,
}
# In format 1, a zero absorbed NaN in the gradients of these, and of every elementwise op.
_ABSORBING = {
    pd_op.cross_entropy, pd_op.cumprod, pd_op.log_softmax, pd_op.logsumexp, pd_op.prod,
    pd_op.recurrence, pd_op.var,
}  # fmt: skip


def migrate_attributes(program: Program, versions: Mapping[str, Any]) -> None:
    """Bring each op from the version that a manifest gives for it to its current one."""
    for op in program.walk():
        stored, current = versions.get(op.name), op.definition.version
        if type(stored) is not int or stored < 1:
            raise Error("the manifest gives no version for this op").at(op)
        if stored > current:
            problem = f"version {stored} of this op is newer than this pir's {current}"
            raise Error(problem, hint=UPGRADE).at(op)
        try:
            for version in range(stored, current):
                attrs = op.definition.migrate(op.attrs, version)
                op.attributes = {name: Literal(freeze(value)) for name, value in attrs.items()}
        except Error as error:
            raise error.at(op) from None


def expand_old_grad_ops(program: Program) -> None:
    """Replace `tanh_grad(out, grad)` and its like, which now take `x` as well.

    The operand count identifies the old form, also in text. Anything else is left to the verifier.
    """
    for op in list(program.walk()):
        if op.definition in _FROM_RESULT and (len(op.operands), len(op.results)) == (2, 1):
            if not all(isinstance(kind, TensorType) for kind in op.operand_types):
                continue
            out, grad = handles(op.operands)
            with fresh_state(), Builder.before(op), derived_from(op):
                result = _FROM_RESULT[op.definition](out, grad, op.attrs)
            if result.type == op.results[0].type:
                replace(op, [result.ssa])


def keep_absorbing_zeros(program: Program) -> None:
    """From format 1 to 2, for a verified program.

    Its gradients have no masks. They rely on a zero absorbing NaN inside each `<op>_grad`, so
    those ops are expanded, with `absorbing_multiply` for each product that takes a gradient.
    """
    for op in list(program.walk()):
        definition = op.definition
        if not isinstance(definition, GradOp):
            continue
        if definition.forward.has(Trait.ELEMENTWISE) or definition.forward in _ABSORBING:
            with fresh_state(), Builder.before(op), derived_from(op):
                _expand_absorbing(op)


def _expand_absorbing(op: Op) -> None:
    with transaction() as built:
        results = expand(op.definition, handles(op.inputs), op.attrs)
    products = _products_of(Value.of(op.inputs[-1]), [inner for inner in built if inner.parent])
    if not products or tuple(x.type for x in results) != op.result_types:
        return discard(built)
    replace(op, [x.ssa for x in results])
    for product in products:
        with Builder.before(product):
            replace(product, [pd_op.absorbing_multiply(*handles(product.operands)).ssa])


def _products_of(grad: Value, ops: Sequence[Op]) -> list[Op]:
    """The multiplications among `ops` that depend on `grad`."""
    graph = FlowGraph(flow for op in ops for flow in op.definition.flows(op))
    dependent = graph.downstream_of([grad.ssa])
    return [op for op in ops if op.definition is pd_op.multiply and op.results[0] in dependent]
