"""`custom_jvp`: functions with a user-defined directional derivative."""

from __future__ import annotations

from typing import Any

from pir.autodiff.activity import Activity
from pir.autodiff.cotangents import Cotangent
from pir.autodiff.pullback import Recording
from pir.core.building.transactions import atomic
from pir.core.building.value import Value
from pir.core.diagnostics.errors import Error
from pir.dialects import pd_op
from pir.dialects.pd_op.elementwise.complex_numbers import conjugate
from pir.frontend.capture.arguments import positions_among
from pir.frontend.capture.callables import Function, require_callable
from pir.frontend.capture.tracing import as_weak_as, flatten_values, users
from pir.frontend.transformations.custom_vjp import WithRules
from pir.frontend.transformations.linearisation import matching


class custom_jvp(WithRules):
    """Decorates a function whose derivative is then given with `function.defjvp(rule)`.

    `rule(primals, tangents)` takes two tuples, and returns the function's result and its tangent,
    which must be linear in `tangents`. The arguments in `nondiff_argnums` are in neither tuple;
    `rule` receives them first.
    """

    _setter = "defjvp"

    def defjvp(self, rule: Function) -> Function:
        """Returns `rule`, so that it can decorate one."""
        require_callable(rule, "defjvp")

        @atomic
        def forward(*args: Any) -> Any:
            fixed = positions_among(len(args), self._nondiff, "nondiff_argnums")
            return self(*args), tuple(x for k, x in enumerate(args) if k not in fixed)

        @atomic
        def backward(*args: Any) -> Any:
            """The transpose of the rule."""
            *fixed, primals, grad = args
            values, structure = flatten_values(primals, f"an argument of {self._name}")
            with Recording([as_weak_as(pd_op.zeros_like(x), x) for x in values]) as recording:
                pair = users(rule)(*fixed, primals, structure.build(recording.inputs))
                if not isinstance(pair, tuple | list) or len(pair) != 2:
                    raise Error(f"the rule of {self._name} must return (result, tangent)")
                grads, results = flatten_values(grad, "a gradient")
                tangents = matching(grads, results, pair[1], f"the tangent of {self._name}")
            seeds = [(x, Cotangent(conjugate(g))) for x, g in zip(tangents, grads) if x is not None]
            found = recording.pull_back(seeds)
            for tangent, seed in seeds:
                if _ignores(recording, tangent):  # the transpose is zero, whatever the rule gives
                    problem = f"the rule of {self._name} must multiply by its tangents"
                    zero = pd_op.check_count(0, ~pd_op.any(abs(tangent) > 0), problem=problem)
                    # Only what lies between the seed and the result survives in both modes.
                    zero = pd_op.where(zero == 0, 0, pd_op.sum(seed.grad).real)
                    found = [x + zero.astype(x.dtype) for x in found]
            return structure.build(map(conjugate, found))

        self.gradient_rules = forward, backward
        return rule


def _ignores(recording: Recording, tangent: Value) -> bool:
    inputs = [x.ssa for x in recording.inputs]
    return tangent.ssa not in inputs and not Activity(recording.ops, inputs, [tangent.ssa]).sources
