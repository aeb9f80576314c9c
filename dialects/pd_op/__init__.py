"""Tensor ops, with Paddle's names and NumPy's semantics. A file holds one family."""

from importlib import import_module
from keyword import iskeyword
from pkgutil import walk_packages
from typing import Any

from pir.core.ir.registry import DEFINITIONS
from pir.dialects.pd_op.control.control_flow import if_, while_
from pir.dialects.pd_op.indexing.take_and_tile import flip, take, take_along_axis, tril, triu
from pir.dialects.pd_op.nn.classifier import fc
from pir.dialects.pd_op.shape.creation import full_like, ones_like, zeros_like
from pir.dialects.pd_op.shape.ranges import arange

for _family in walk_packages(__path__, f"{__name__}."):
    import_module(_family.name)  # which declares its ops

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
