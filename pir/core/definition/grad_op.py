"""`<op>_grad` ops, all derived from the forward op's `vjp` by one mechanism."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from pir.core.building.operands import as_tensor
from pir.core.building.value import Tensor
from pir.core.definition.composite import Composite
from pir.core.definition.op_def import Attrs, OpDef
from pir.core.definition.signature import unpack
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import DYNAMIC, TensorType


def by_name(names: Sequence[str], values: Sequence[Any]) -> dict[str, Sequence[Any]]:
    """Assign `values` to `names`: one each, and the rest to the name with a `*`."""
    assigned, start = {}, 0
    for name in names:
        stop = start + (len(values) - len(names) + 1 if name.startswith("*") else 1)
        assigned[name], start = values[start:stop], stop
    return assigned


def forward_values(
    forward: OpDef, operands: Sequence[Tensor], results: Sequence[Tensor]
) -> dict[str, Sequence[Tensor]]:
    """What a `vjp` may read, by name."""
    named = {name: [x] for name, x in zip(forward.result_names, results)}
    return by_name(forward.operand_names, operands) | named


def apply_vjp(
    forward: OpDef,
    values: dict[str, Sequence[Tensor]],
    grads: Sequence[Tensor],
    attrs: Attrs,
    wrt: Sequence[int],
) -> list[Tensor]:
    """Call the rule with the forward values that it names, for the operands at `wrt`."""
    assert forward.vjp is not None
    named: list[Tensor] = []
    for name in forward.vjp_parameters:
        if name in values:
            named += values[name]
        else:  # `out`, of an op whose results have other names
            named.append(forward.pack([values[result][0] for result in forward.result_names]))
    results = unpack(forward.vjp(grads[0] if len(grads) == 1 else tuple(grads), *named, **attrs))
    for position in wrt:
        if position >= len(results) or results[position] is None:
            raise Error(f"{forward.name} has no derivative for operand {position}")
    return [as_tensor(results[position]) for position in wrt]


class GradOp(Composite):
    """Takes the forward values that the rule names, then the gradient of each forward result.

    Gives a gradient for each forward operand whose position is in `wrt`.
    """

    def __init__(self, forward: OpDef) -> None:
        self.forward = forward
        super().__init__(f"{forward.name}_grad")

    @property
    def description(self) -> str:
        return f"The gradients of those operands of `{self.forward.name}` that `wrt` numbers."

    @property
    def is_built_in(self) -> bool:
        return self.forward.is_built_in

    @property
    def takes_complex(self) -> bool:
        return self.forward.takes_complex

    @property
    def version(self) -> int:  # type: ignore[override]
        return self.forward.version

    def migrate(self, attrs: Attrs, version: int) -> Attrs:
        forward = {name: value for name, value in attrs.items() if name != "wrt"}
        return {**self.forward.migrate(forward, version), "wrt": attrs.get("wrt")}

    @cached_property
    def operand_names(self) -> tuple[str, ...]:
        return (*self.forward.vjp_reads, *(f"{name}_grad" for name in self.forward.result_names))

    def declared_parameters(self) -> Iterable[inspect.Parameter]:
        kinds = inspect.Parameter
        if self.is_variadic:
            yield kinds("operands", kinds.VAR_POSITIONAL)
        else:
            yield from (kinds(name, kinds.POSITIONAL_OR_KEYWORD) for name in self.operand_names)
        for name, default in {**self.forward.defaults, "wrt": None}.items():
            yield kinds(name, kinds.KEYWORD_ONLY, default=default)

    def __call__(self, *arguments: Any, **attrs: Any) -> Tensor:
        operands, bound = self.bind(arguments, attrs)
        operands, names = list(map(as_tensor, operands)), self.forward.operand_names
        wrt = bound["wrt"]
        if wrt is None:
            given = by_name(self.operand_names, operands)
            # An operand that the rule does not read has the dtype of the incoming gradient.
            forward = (x for name in names for x in given.get(name, operands[-1:]))
            wrt = [position for position, x in enumerate(forward) if x.dtype.kind in "fc"]
        results = unpack(self.build(*operands, **{**bound, "wrt": wrt}))
        if self.forward.is_variadic:
            return self.pack(results)
        return self.pack(results, tuple(f"{names[position]}_grad" for position in wrt))

    def infer(self, *types: TensorType, wrt: tuple[int, ...], **attrs: Any) -> Any:
        given = by_name(self.operand_names, types)
        if not all(name in given for name in self.forward.operand_names):
            return super().infer(*types, wrt=wrt, **attrs)
        operands = [x for name in self.forward.operand_names for x in given[name]]
        results = unpack(self.forward.infer(*operands, **attrs))
        for result, grad in zip(results, types[-len(results) :]):
            sizes = zip(result.shape, grad.shape)
            if not result.join(grad) or any(a != b and DYNAMIC not in (a, b) for a, b in sizes):
                raise Error(f"the incoming gradient must be a {result}, like the forward result")
        return [operands[position] for position in wrt]

    def expand(self, *operands: Tensor, wrt: tuple[int, ...], **attrs: Any) -> list[Tensor]:
        given = by_name(self.operand_names, operands)
        grads = operands[-len(self.forward.result_names) :]
        return apply_vjp(self.forward, given, grads, attrs, wrt)


OpDef.grad_op_class = GradOp
