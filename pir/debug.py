"""`pir.debug`: print from a compiled loop, stop at a NaN, and read any value of a run."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from pir.autodiff.pullback import Recording
from pir.core.building.builder import Builder, state
from pir.core.building.transactions import atomic
from pir.core.building.value import Value
from pir.core.definition.inputs_outputs import Input
from pir.core.diagnostics.tracebacks import publish
from pir.core.operation import outer_values, producer
from pir.core.program import Program
from pir.core.rewrite.pass_manager import PassManager
from pir.dialects.debug import print_ as print
from pir.dialects.debug.finiteness import NotFiniteError
from pir.display.intermediates import intermediates
from pir.frontend.capture.callables import require_callable
from pir.frontend.capture.tracing import users
from pir.frontend.transformations.derivatives import compiled_outside_traces
from pir.frontend.trees import flatten
from pir.transforms.finite_checks import Checker

__all__ = ["NotFiniteError", "intermediates", "print", "stop_at_nan"]


def stop_at_nan(checked: Program | Callable[..., Any], infinities: bool = True) -> Any:
    """A copy of a program or function that raises `NotFiniteError` at the first NaN or infinity.

    The error names the op, your line and the iteration of each enclosing loop. To check a
    backward pass too, write `stop_at_nan(grad(f))`. With `infinities=False` only NaN stops a run.
    """
    if isinstance(checked, Program):
        PassManager([("stop_at_nan", {"infinities": infinities})]).run(copy := checked.clone())
        return copy
    require_callable(checked, "stop_at_nan")

    @atomic
    @functools.wraps(checked, updated=())
    def run(*args: Any, **kwargs: Any) -> Any:
        checker, given = Checker(infinities), set()
        for place, argument in [*enumerate(args), *kwargs.items()]:
            leaves = [x.ssa for x in flatten(argument)[0] if isinstance(x, Value)]
            given.update(leaves)
            checker.check_values(leaves, f"argument {place}")
        before, state.may_speculate = state.may_speculate, False
        try:
            with Recording() as recording:
                results = users(checked, is_inline=True)(*args, **kwargs)
        finally:
            state.may_speculate = before
        ops = recording.ops
        for x in outer_values(ops):  # arrays that the function closes over are inputs further up
            if x not in given and (op := producer(x)) and isinstance(op.definition, Input):
                with Builder.before(ops[0]):
                    checker.check_input(op)
        checker.check_ops(ops)
        return results

    return compiled_outside_traces(run)


def __dir__() -> list[str]:
    return __all__


publish(globals())
