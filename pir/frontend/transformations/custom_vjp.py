"""`custom_vjp`: functions with a user-defined gradient."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from pir.autodiff.custom_vjp import attach_rule
from pir.autodiff.pullback import Recording
from pir.core.building.builder import is_building
from pir.core.building.transactions import atomic
from pir.core.building.value import Value
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import as_ints
from pir.core.support.interception import thread
from pir.dialects import pd_op
from pir.dialects.pd_op.elementwise.complex_numbers import conjugate
from pir.frontend.capture.arguments import positions_among
from pir.frontend.capture.callables import Function, require_callable, require_fit, signature_of
from pir.frontend.capture.tracing import as_value, as_weak_as, flatten_values, users
from pir.frontend.heap.locations import Attribute
from pir.frontend.transformations.derivatives import stop_gradient
from pir.frontend.transformations.linearisation import matching
from pir.frontend.trees import Structure, flatten


class WithRules:
    """A function whose gradient its `gradient_rules` give."""

    #: The method that sets them.
    _setter: str

    def __init__(self, function: Function, nondiff_argnums: int | Iterable[int] = ()) -> None:
        require_callable(function, type(self).__name__)
        functools.update_wrapper(self, function, updated=())
        self._function, self._nondiff = function, as_ints(nondiff_argnums, "nondiff_argnums")
        self._name = getattr(function, "__name__", "a function")
        self.gradient_rules: tuple[Function, Function] | None = None

    @atomic
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not is_building():
            return self._function(*args, **kwargs)
        require_fit(self._function, args, kwargs)
        bound = signature_of(self._function).bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.kwargs:
            raise Error(
                f"{self._name} has a custom rule, so it cannot have keyword-only parameters"
            )
        if thread.session:
            thread.session.read(Attribute(self, "gradient_rules"), self.gradient_rules)
        call = _Call(self, bound.args)
        with Recording() as recording:
            returned = users(self._function)(*call.arguments(call.values))
            outputs, results = flatten_values(returned, f"the result of {self._name}")
        if not outputs:
            return results.build(())
        forward = functools.partial(call.forward, results)
        marked = attach_rule(self._name, forward, call.values, recording.ops, outputs)
        return results.build(map(as_weak_as, marked, outputs))


class custom_vjp(WithRules):
    """Decorates a function whose gradient is then given with `function.defvjp(forward, backward)`.

    `forward(*args)` returns the function's result and any residuals. `backward(residuals, grad)`
    returns a tuple with the gradient of each argument, where None stands for zeros. The arguments
    in `nondiff_argnums` get no gradient; `backward` receives them first.
    """

    _setter = "defvjp"

    def defvjp(self, forward: Function, backward: Function) -> None:
        for rule in (forward, backward):
            require_callable(rule, "defvjp")
        self.gradient_rules = forward, backward


class _TracedLeaves:
    """A tree of which only the traced leaves pass through the op."""

    def __init__(self, tree: Any) -> None:
        self._leaves, self._structure = flatten(tree)
        self._positions = [k for k, x in enumerate(self._leaves) if isinstance(x, Value)]
        self.values = [self._leaves[k] for k in self._positions]

    def rebuild(self, values: Iterable[Value]) -> Any:
        return self._structure.build_with(self._leaves, dict(zip(self._positions, values)))


class _Call:
    """Converts between the rules' trees and the op's flat `values`: inputs, then nondiff ones."""

    def __init__(self, owner: WithRules, args: Sequence[Any]) -> None:
        self._owner, self._name = owner, owner._name
        self._nondiff = sorted(positions_among(len(args), owner._nondiff, "nondiff_argnums"))
        self._fixed = _TracedLeaves([stop_gradient(args[k]) for k in self._nondiff])
        differentiable = [x for k, x in enumerate(args) if k not in self._nondiff]
        inputs, self._inputs = flatten_values(differentiable, f"an argument of {self._name}")
        # Copies, so that the function's use of an argument differs from a use of the same value
        # that it closes over.
        inputs = [as_weak_as(pd_op.assign(x), x) if x.type.is_inexact else x for x in inputs]
        self.values, self._count = [*inputs, *self._fixed.values], len(inputs)

    def arguments(self, values: Sequence[Value]) -> list[Any]:
        arguments: list[Any] = self._inputs.build(values)
        for position, x in zip(self._nondiff, self._fixed.rebuild(values[self._count :])):
            arguments.insert(position, x)
        return arguments

    def forward(self, results: Structure, values: Sequence[Value]) -> Any:
        if self._owner.gradient_rules is None:
            raise Error(f"{self._name} has no gradient yet", hint=f"call its {self._owner._setter}")
        forward_rule, backward_rule = map(users, self._owner.gradient_rules)
        pair = forward_rule(*self.arguments(list(map(as_weak_as, values, self.values))))
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise Error(f"the forward rule of {self._name} must return (result, residuals)")
        outs, residuals = (
            results.leaves_of(pair[0], "the forward rule's result"),
            _TracedLeaves(pair[1]),
        )

        def backward(saved: Sequence[Value], grads: Sequence[Value]) -> list[Value | None]:
            fixed = self._fixed.rebuild(saved[self._count :])
            held = residuals.rebuild(saved[len(values) :])
            found = backward_rule(*fixed, held, results.build(map(conjugate, grads)))
            none = [None] * len(self._fixed.values)
            return [*self._gradients(self._inputs.build(saved), found), *none]

        return [as_value(x, "a result") for x in outs], [*values, *residuals.values], backward

    def _gradients(self, arguments: list[Any], found: Any) -> list[Value | None]:
        if not isinstance(found, tuple | list) or len(found) != len(arguments):
            raise Error(
                f"the backward rule of {self._name} must return a tuple of {len(arguments)}"
            )
        grads: list[Value | None] = []
        for argument, tree in zip(arguments, found):
            primals, structure = flatten(argument)
            tree = structure.build(map(pd_op.zeros_like, primals)) if tree is None else tree
            grads += matching(primals, structure, tree, f"a gradient from the rule of {self._name}")
        return [None if grad is None else conjugate(grad) for grad in grads]
