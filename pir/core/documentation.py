"""What `help()` and a notebook's tooltips say about an op."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pir.core.definition import OpDef


def call_signature(op: OpDef) -> inspect.Signature:
    """How the op is called. Annotations are left out, as those of a rule describe types."""
    signature = inspect.signature(op.__call__)
    if "attrs" in signature.parameters and hasattr(op, "infer"):  # it passes on whatever it gets
        signature = op.signature
    parameters = signature.parameters.values()
    return inspect.Signature([p.replace(annotation=p.empty) for p in parameters])


class OpDoc:
    """The `__doc__` of an op's class. Read from the op, it starts with the signature.

    `help` would otherwise describe the class, with all of its rules.
    """

    def __init__(self, text: str | None) -> None:
        self._text = text

    def __get__(self, op: OpDef | None, owner: type) -> str | None:
        if op is None:
            return self._text
        return f"{op.name}{call_signature(op)}\n\n{op.description}"
