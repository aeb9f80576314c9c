"""`custom_root`: a solution that is differentiated by its equation, not by its solver."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from xdsl.ir import Block, SSAValue

from pir.autodiff.cotangents import Cotangent
from pir.autodiff.custom_vjp import attach_rule
from pir.autodiff.pullback import Recording
from pir.core.building.builder import Builder, is_building
from pir.core.building.transactions import atomic
from pir.core.building.value import Value, handles
from pir.core.cloning import Cloner
from pir.core.diagnostics.errors import Error
from pir.core.operation import clone, erase, ops_of, outer_values, terminator
from pir.dialects import cf, pd_op
from pir.dialects.pd_op.linalg.linear_systems import solve_factored
from pir.dialects.pd_op.support.promotion import convert, widened
from pir.frontend.capture.callables import Function, require_callable, require_takes
from pir.frontend.capture.tracing import as_weak_as, flatten_values, users
from pir.frontend.transformations.derivatives import stop_gradient
from pir.frontend.transformations.jacobians import by_rows
from pir.frontend.transformations.raveling import joined, split_like


@atomic
def custom_root(residual: Function, guess: Any, solve: Function) -> Any:
    """`solve(residual, guess)`, which must give an `x` at which `residual(x)` is zero.

    Its derivatives, of any order, by what `residual` closes over follow from that equation. `x` and
    the residual may be trees of floats or complex numbers, with equally many elements.
    """
    require_callable(residual, "custom_root")
    require_takes(solve, "the solver of custom_root", 2, "lambda residual, guess: x")
    if not is_building():
        return solve(residual, guess)
    solution = stop_gradient(users(solve)(residual, stop_gradient(guess)))
    roots, structure = flatten_values(solution, "the solver's result")

    def from_parts(parts: Sequence[Value]) -> Any:
        rest = iter(parts)
        whole = (
            pd_op.complex(next(rest), next(rest)) if x.dtype.kind == "c" else next(rest)
            for x in roots
        )
        return structure.build(map(as_weak_as, whole, roots))

    unknowns = _real_parts(roots)
    equation, parameters = _equation(lambda parts: users(residual)(from_parts(parts)), unknowns)
    return from_parts(_with_rule(equation, unknowns, parameters))


def _real_parts(values: Sequence[Value]) -> list[Value]:
    """A residual need not be holomorphic, so a complex number counts as two unknowns."""
    return [part for x in values for part in ((x.real, x.imag) if x.dtype.kind == "c" else (x,))]


def _equation(residual: Function, roots: Sequence[Value]) -> tuple[Block, list[Value]]:
    """A block from the unknowns and the parameters to the residual, and those parameters."""
    draft = pd_op.while_(False, roots)
    with Builder(draft.body):
        errors = _real_parts(flatten_values(residual(draft.args), "the residual")[0])
        if not all(x.type.is_float and x.type.is_static for x in (*roots, *errors)):
            raise Error("custom_root needs a solution and a residual of floats, of static shape")
        unknowns, equations = (sum(x.size for x in side) for side in (roots, errors))
        if unknowns != equations:
            raise Error(f"the residual has {equations} elements, but the solution has {unknowns}")
        cf.yield_.create([widened(joined(errors))], (), {})
    ops = ops_of(draft.body)
    parameters = [x for x in outer_values(ops) if x not in draft.body.args]
    given = [*draft.body.args, *parameters]
    equation = Block(arg_types=[x.type for x in given])
    copies = dict[SSAValue, SSAValue](zip(given, equation.args))
    equation.add_ops([clone(op, copies) for op in ops])
    erase(draft.op)
    return equation, handles(parameters)


def _evaluate(equation: Block, values: Sequence[Value]) -> Value:
    cloner = Cloner(zip(equation.args, values))
    cloner.copy(ops_of(equation)[:-1])
    return cloner[terminator(equation).operands[0]]


def _with_rule(equation: Block, roots: Sequence[Value], parameters: Sequence[Value]) -> Any:
    def forward(values: Sequence[Value]) -> Any:
        """The gradient reads roots that have this rule again, which gives higher orders."""
        found = _with_rule(equation, values[: len(roots)], values[len(roots) :])
        return found, [*found, *values[len(roots) :]], partial(_backward, equation)

    return attach_rule("custom_root", forward, [*roots, *parameters], [], roots)


def _backward(equation: Block, saved: Sequence[Value], grads: Sequence[Value]) -> list[Any]:
    """The implicit function theorem."""
    roots, parameters = saved[: len(grads)], saved[len(grads) :]
    with Recording([vector := joined(roots)]) as by_roots:
        errors = _evaluate(equation, [*split_like(vector, roots), *parameters])
    jacobian, seed = (convert(x, errors.dtype) for x in (*by_rows(by_roots, errors), joined(grads)))
    adjoint = solve_factored(pd_op.lu(jacobian), seed[:, None], transposed=True)[:, 0]
    with Recording(copies := list(map(pd_op.assign, parameters))) as by_parameters:
        errors = _evaluate(equation, [*roots, *copies])
    return [
        *map(pd_op.zeros_like, roots),
        *by_parameters.pull_back([(errors, Cotangent(-adjoint))]),
    ]
