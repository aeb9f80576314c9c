"""Rewrites that pay only in generated code."""

from __future__ import annotations

from pir.core.program import Program
from pir.lowering.loop_rows import hoist_row_products
from pir.lowering.loop_sums import collect_products
from pir.transforms import simplify


def prepare_for_native(program: Program) -> None:
    """Runs on a simplified program with static shapes, ahead of outlining."""
    if hoist_row_products(program) + collect_products(program):
        simplify(program, final=True)
