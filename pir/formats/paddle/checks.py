"""Run-time checks that raise as Paddle's kernels do, where NumPy would clip, wrap or give 0."""

from __future__ import annotations

from pir.core.building.value import Tensor, Value
from pir.core.operation import Op
from pir.dialects import pd_op
from pir.dialects.pd_op.shape.dynamic_shapes import Size
from pir.dialects.pd_op.support.constant_analysis import constant_of


def require(holds: Tensor, problem: str) -> None:
    """Raise `problem` when a run gets here, unless every element of `holds` is true.

    No value passes through the check, since a static size would come out as a dynamic one.
    """
    if not constant_of(holds):
        is_tensor = isinstance(holds, Value) and holds.ndim
        pd_op.check_count(0, holds.all() if is_tensor else holds, problem=problem)


def require_within(size: Size, least: Size, greatest: Size, problem: str) -> None:
    require(least <= size, problem)
    require(size <= greatest, problem)


def is_check(op: Op) -> bool:
    return op.definition is pd_op.check_count
