"""Rewrites that pay only in generated code."""

from __future__ import annotations

from pir.core.program import Program


def prepare_for_native(program: Program) -> None:
    """Runs on a simplified program with static shapes, ahead of outlining."""
