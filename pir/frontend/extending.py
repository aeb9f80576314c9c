"""`define_op`: user-defined ops."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from pir.core.definition import OpDef
from pir.core.definition.composite import Composite
from pir.core.diagnostics.errors import Error
from pir.dialects.pd_op.elementwise.base import Elementwise


def define_op(name: str) -> Callable[[Any], OpDef]:
    """Decorate a subclass of `OpDef` or `Elementwise`, or a function of tensors, to make an op.

    A function becomes a composite op, whose keyword-only parameters are its attributes. `name`
    has the form "dialect.op", and may be declared again, as when a notebook cell runs twice.
    """
    if not isinstance(name, str):
        raise Error("define_op takes the op's name", hint='write @pir.define_op("my.op")')

    def declare(rules: Any) -> OpDef:
        if inspect.isfunction(rules):
            body = {"expand": staticmethod(rules), "__doc__": rules.__doc__}
            rules = type(rules.__name__, (Composite,), {**body, "__module__": rules.__module__})
        if not (isinstance(rules, type) and issubclass(rules, OpDef)):
            raise Error("define_op takes a function, or a subclass of pir.OpDef or pir.Elementwise")
        needed = {Elementwise: "scalar", Composite: "expand", OpDef: "infer"}
        rule = next(rule for family, rule in needed.items() if issubclass(rules, family))
        if getattr(rules, rule, None) is None:
            raise Error(f"{name} needs the method `{rule}`")
        definition: OpDef = rules(name)
        return definition

    return declare
