"""Tensor ops, with Paddle's names and NumPy's semantics. A file holds one family."""

from keyword import iskeyword
from typing import Any

from pir.core.registry import DEFINITIONS
from pir.dialects.pd_op import (
    activation,
    arithmetic,
    collectives,
    contraction,
    control_flow,
    conversion,
    convolution,
    creation,
    cumulative,
    custom,
    fused,
    indexing,
    interpolation,
    io,
    joining,
    layers,
    layout,
    linear_systems,
    logic,
    masks,
    model_layers,
    normalisation,
    padding,
    piecewise,
    pooling,
    products,
    python_numbers,
    random,
    recurrent,
    reduction,
    rounding,
    searching,
    shifting,
    sorting,
    statistics,
    tensor_arrays,
    transcendental,
    trigonometry,
)
from pir.dialects.pd_op.control_flow import if_, while_
from pir.dialects.pd_op.creation import full_like, ones_like, zeros_like
from pir.dialects.pd_op.gathering import flip, take, take_along_axis, tril, triu
from pir.dialects.pd_op.layers import fc
from pir.dialects.pd_op.ranges import arange

__all__ = [
    "arange", "fc", "flip", "full_like", "if_", "ones_like", "take", "take_along_axis", "tril",
    "triu", "while_", "zeros_like",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """Every op of the dialect, `<op>_grad` too, is an attribute as soon as it is declared."""
    if f"pd_op.{name}" not in DEFINITIONS:
        raise AttributeError(f"pd_op has no op {name!r}")
    return DEFINITIONS[f"pd_op.{name}"]


def __dir__() -> list[str]:
    ops = (name.removeprefix("pd_op.") for name in DEFINITIONS if name.startswith("pd_op."))
    return [*__all__, *(name for name in ops if not iskeyword(name))]
