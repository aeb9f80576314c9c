"""Rewrites of `pd_op` programs. None changes a result by more than rounding."""

from pir.core.program import Program
from pir.transforms.canonicalize import canonicalize
from pir.transforms.cse import cse
from pir.transforms.dce import dce
from pir.transforms.licm import licm


def simplify(program: Program) -> None:
    """The rewrites that `pir.compile` runs, in place."""
    for rewrite in (dce, canonicalize, licm, cse, dce):
        rewrite(program)
