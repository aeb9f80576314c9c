"""Rewrites of `pd_op` programs. None changes a result by more than rounding."""

from collections.abc import Callable
from functools import partial

from pir.core.program import Program
from pir.core.rewrite.passes import register_pass
from pir.transforms import finite_checks, fusions
from pir.transforms.canonicalize import canonicalize
from pir.transforms.cse import cse
from pir.transforms.dce import dce
from pir.transforms.licm import licm


def simplifications(final: bool) -> list[tuple[str, Callable[[Program], int]]]:
    rest = [(run.__name__, run) for run in (licm, cse, dce)]
    return [("dce", dce), ("canonicalize", partial(canonicalize, final=final)), *rest]


@register_pass
def simplify(program: Program, *, final: bool = False) -> int:
    """The clean-up that `pir.compile` runs: dce, canonicalize, licm, cse and dce."""
    return sum(run(program) for _, run in simplifications(final))
