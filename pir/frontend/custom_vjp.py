"""Functions with a gradient of the user's own."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable, Sequence
from typing import Any

from pir.autodiff.custom import attach_rule
from pir.autodiff.recording import Recording
from pir.core.builder import is_building
from pir.core.definition import atomic
from pir.core.errors import Error
from pir.core.types import as_ints
from pir.core.value import Value
from pir.dialects import pd_op
from pir.frontend.derivatives import Function, stop_gradient
from pir.frontend.jit import require_callable
from pir.frontend.linearisation import matching
from pir.frontend.tracing import as_value
from pir.frontend.trees import flatten


class custom_vjp:
    """Decorates a function whose gradient is then given with `function.defvjp(forward, backward)`.

    `forward(*args)` returns the function's result and any residuals. `backward(residuals, grad)`
    returns a tuple with the gradient of each argument, where None stands for zeros. The arguments
    in `nondiff_argnums` get no gradient; `backward` receives them first.
    """

    def __init__(self, function: Function, nondiff_argnums: int | Iterable[int] = ()) -> None:
        require_callable(function, "custom_vjp")
        functools.update_wrapper(self, function, updated=())
        self._function, self._fixed = function, sorted(as_ints(nondiff_argnums, "nondiff_argnums"))
        self._name = getattr(function, "__name__", "a function")
        self.gradient_rules: tuple[Function, Function] | None = None

    def defvjp(self, forward: Function, backward: Function) -> None:
        self.gradient_rules = forward, backward

    @atomic
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not is_building():
            return self._function(*args, **kwargs)
        call = inspect.signature(self._function).bind(*args, **kwargs)
        call.apply_defaults()
        if call.kwargs:
            raise Error(f"{self._name} has a custom_vjp, so it cannot have keyword-only parameters")
        fixed, fixed_structure = flatten([stop_gradient(call.args[k]) for k in self._fixed])
        leaves, structure = flatten([x for k, x in enumerate(call.args) if k not in self._fixed])
        inputs = [as_value(leaf, f"an argument of {self._name}") for leaf in leaves]
        traced_fixed = [x for x in fixed if isinstance(x, Value)]

        def split(values: Sequence[Value]) -> tuple[list[Any], list[Any]]:
            """The fixed arguments and all arguments, holding `values`."""
            rest = iter(values[len(inputs) :])
            given = fixed_structure.build(next(rest) if isinstance(x, Value) else x for x in fixed)
            arguments = structure.build(values[: len(inputs)])
            for position, argument in zip(self._fixed, given):
                arguments.insert(position, argument)
            return given, arguments

        with Recording(()) as recording:
            returned, results = flatten(self._function(*split([*inputs, *traced_fixed])[1]))
            outputs = [as_value(x, f"the result of {self._name}") for x in returned]

        def forward(values: Sequence[Value]) -> Any:
            if self.gradient_rules is None:
                raise Error(f"{self._name} has no gradient yet", hint="call its defvjp")
            forward_rule, backward_rule = self.gradient_rules
            for value, original in zip(values, (*inputs, *traced_fixed)):
                value.weak = original.weak
            pair = forward_rule(*split(values)[1])
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise Error(f"the forward rule of {self._name} must return (result, residuals)")
            outs = [
                as_value(x, "a result")
                for x in results.leaves_of(pair[0], "the forward rule's result")
            ]
            kept, residuals = flatten(pair[1])

            def backward(saved: Sequence[Value], grads: Sequence[Value]) -> list[Value | None]:
                rest = iter(saved[len(values) :])
                held = residuals.build(next(rest) if isinstance(x, Value) else x for x in kept)
                found = backward_rule(*split(saved[: len(values)])[0], held, results.build(grads))
                return [
                    *self._gradients(structure.build(saved), found),
                    *[None] * len(traced_fixed),
                ]

            return outs, [*values, *(x for x in kept if isinstance(x, Value))], backward

        if not outputs:
            return results.build(())
        marked = attach_rule(self._name, forward, [*inputs, *traced_fixed], recording.ops, outputs)
        return results.build(marked)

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
        return grads
