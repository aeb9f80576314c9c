"""Rewrites of `pd_op` programs. None changes a result by more than rounding."""

from pir.core.passes import register_pass
from pir.core.program import Program
from pir.transforms.canonicalize import canonicalize
from pir.transforms.cse import cse
from pir.transforms.dce import dce
from pir.transforms.licm import licm

SIMPLIFY = (dce, canonicalize, licm, cse, dce)


@register_pass
def simplify(program: Program) -> None:
    """The clean-up that `pir.compile` runs: dce, canonicalize, licm, cse and dce."""
    for rewrite in SIMPLIFY:
        rewrite(program)
