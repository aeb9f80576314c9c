"""Slow paths for rare elements, kept behind a cold branch."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

from pir.lowering.codegen.llvm.vector import Variable, Vector, any_lane, mangled, select


def rarely(cond: Vector, special: Callable[[], Vector], usual: Vector) -> Vector:
    """`where(cond, special(), usual)`, behind a branch that is taken only if a lane needs it."""
    result = Variable(usual)
    with usual.fn.when(any_lane(cond).name, rarely=True):
        result.set(select(cond, special(), usual))
    return result.get()


def c_library(name: str, *operands: Vector) -> Vector:
    """The C library's function. Its calls, one for each lane, are compiled once and out of line."""
    x = operands[0]
    if x.fn.substitutes:
        return cast(Vector, x.fn.substitutes[name](*operands))
    kind, suffix = x.type, f"{name}.{mangled(x.dtype, x.width)}"
    parameters = ", ".join(f"{kind} %x{k}" for k in range(len(operands)))
    body = (
        f"frem {kind} %x0, %x1" if name == "fmod" else f"call {kind} @llvm.{suffix}({parameters})"
    )
    x.fn.globals[f"c.{suffix}"] = (
        f"define internal {kind} @c.{suffix}({parameters}) noinline cold nounwind memory(none) {{\n"
        f"%y = {body}\nret {kind} %y\n}}"
    )
    return x.like(f"call {kind} @c.{suffix}({', '.join(map(str, operands))})")
