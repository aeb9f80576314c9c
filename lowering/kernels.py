"""The registry of array kernels, by op, kind of place and dtype."""

from __future__ import annotations

import string
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from pir.core.definition import Attrs, Namespace, OpDef, Rule
from pir.core.errors import Error
from pir.core.registry import lookup
from pir.core.types import DTYPE_NAMES, as_dtype
from pir.dialects.pd_kernel import KernelKey
from pir.lowering.places import Place, as_place

# An op's own `kernel` serves every place and dtype. These take precedence over it.
_SPECIFIC: dict[tuple[OpDef, str, Any], Rule] = {}


def register_kernel(
    op: OpDef, place: Place | None = None, dtypes: Iterable[Any] = tuple(DTYPE_NAMES)
) -> Callable[[Rule], Rule]:
    """Decorate `kernel(xp, *arrays, **attrs)` to run `op` on such a place, in those dtypes."""

    def register(kernel: Rule) -> Rule:
        for dtype in dtypes:
            _SPECIFIC[op, as_place(place).kind, as_dtype(dtype)] = kernel
        return kernel

    return register


def registry_version() -> tuple[Rule, ...]:
    """Changes whenever a kernel is registered, so that what was compiled before is not reused."""
    return tuple(_SPECIFIC.values())


def find_kernel(key: KernelKey) -> Callable[[Namespace, Attrs], Callable[..., Any]]:
    """What makes a function of arrays from an array library and the op's attributes."""
    definition, kind = lookup(key.op), key.place.rstrip(string.digits)
    if specific := _SPECIFIC.get((definition, kind, key.dtype)):
        return lambda xp, attrs: partial(specific, xp, **attrs)
    if definition.kernel is not None:
        return definition.bound_kernel
    known = [f"{place} with {dtype}" for op, place, dtype in _SPECIFIC if op is definition]
    raise Error(
        f"there is no kernel for {kind} with {key.dtype}",
        f"it has kernels for {', '.join(known)}" if known else "it has no kernel at all",
        hint="cast its operands, or add one with pir.register_kernel",
    )
