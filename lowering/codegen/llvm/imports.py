"""Addresses in this process as symbols, so that the code itself is the same in every process."""

from __future__ import annotations

from typing import TypeAlias

from pir.core.ir.types import Array
from pir.lowering.codegen.llvm.function import Function

#: An address, or an array that stands for that of its elements and is kept alive with the code.
Import: TypeAlias = int | Array


def resolved(target: Import) -> int:
    return target if isinstance(target, int) else target.ctypes.data


def imported(fn: Function, target: Import) -> str:
    """A pointer to `target`. Each address has one symbol, as LLVM assumes that two never alias."""
    if not (address := resolved(target)):
        return "null"
    name, _ = fn.imports.setdefault(address, (f"import.{len(fn.imports)}", target))
    fn.globals[name] = f"@{name} = external global [0 x i8]"
    return f"@{name}"
