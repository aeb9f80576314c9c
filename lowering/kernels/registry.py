"""The registry of array kernels, by op, kind of place and dtype."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from pir.core.definition import Attrs, Namespace, OpDef, Rule
from pir.core.definition.checked_kernels import checked
from pir.core.diagnostics.errors import Error
from pir.core.ir.registry import lookup
from pir.core.ir.traits import Trait
from pir.core.ir.types import DTYPES, as_dtype
from pir.dialects.pd_kernel import KernelKey
from pir.lowering.cuda.kernel_overrides import OVERRIDES
from pir.lowering.places import CUDAPlace, Place, as_place

# An op's own `kernel` serves every place and dtype. These take precedence over it.
_SPECIFIC: dict[tuple[OpDef, str, Any], Rule] = {}


def register_kernel(
    op: OpDef, place: Place | None = None, dtypes: Iterable[Any] = tuple(DTYPES)
) -> Callable[[Rule], Rule]:
    """Decorate `kernel(xp, *arrays, **attrs)` to run `op` on such a place, in those dtypes."""

    def register(kernel: Rule) -> Rule:
        for dtype in dtypes:
            _SPECIFIC[op, as_place(place).kind, as_dtype(dtype)] = checked(op, kernel)
        return kernel

    return register


def registry_version() -> tuple[Rule, ...]:
    """Changes whenever a kernel is registered, so that what was compiled before is not reused."""
    return tuple(_SPECIFIC.values())


def _specific(key: KernelKey) -> Rule | None:
    definition = lookup(key.op)
    override = OVERRIDES.get(definition) if key.kind == CUDAPlace.kind else None
    return _SPECIFIC.get((definition, key.kind, key.dtype), override)


def is_overridden(key: KernelKey) -> bool:
    """Whether the kernel is one of pir's workarounds for CuPy."""
    return _is_built_in(key) and _specific(key) is not None


def find_kernel(key: KernelKey) -> Callable[[Namespace, Attrs], Callable[..., Any]]:
    """A factory: given an array library and the op's attributes, it returns the kernel."""
    definition, kind = lookup(key.op), key.kind
    if specific := _specific(key):
        return lambda xp, attrs: partial(specific, xp, **attrs)
    if definition.kernel is not None:
        return definition.bound_kernel
    known = [f"{place} with {dtype}" for op, place, dtype in _SPECIFIC if op is definition]
    raise Error(
        f"there is no kernel for {kind} with {key.dtype}",
        f"it has kernels for {', '.join(known)}" if known else "it has no kernel at all",
        hint="cast its operands, or add one with pir.register_kernel",
    )


def is_registered(key: KernelKey) -> bool:
    """Whether the kernel is one from `register_kernel`."""
    return (lookup(key.op), key.kind, key.dtype) in _SPECIFIC


def _is_built_in(key: KernelKey) -> bool:
    return lookup(key.op).is_built_in and not is_registered(key)


def _keywords(key: KernelKey) -> Collection[str]:
    definition = lookup(key.op)
    return _keywords_of(definition, _specific(key))


@lru_cache(maxsize=1024)
def _keywords_of(definition: OpDef, specific: Rule | None) -> Collection[str]:
    is_plain = specific is None and definition.ufunc is not None and not definition.defaults
    if is_plain and isinstance(definition.bound_kernel(np, {}), np.ufunc):
        return ("out",)
    kernel = specific or definition.kernel
    return tuple(inspect.signature(kernel).parameters) if kernel else ()


def has_own_out(key: KernelKey) -> bool:
    """Whether the kernel writes into arrays that it is given as `out`."""
    return "out" in _keywords(key)


def runs_in_blocks(key: KernelKey) -> bool:
    """Whether the kernel can be run on a part of its operands at a time."""
    return key.kind == "cpu" and lookup(key.op).has(Trait.ELEMENTWISE) and _is_built_in(key)


def takes_out(key: KernelKey) -> bool:
    """Whether the results of the kernel can be put into given arrays."""
    return has_own_out(key) or runs_in_blocks(key)


def never_aliases(key: KernelKey) -> bool:
    """Whether the kernel is known neither to keep its operands nor to return shared memory.

    A user's kernel promises so by taking `out` or `inplace`.
    """
    return _is_built_in(key) or not {"out", "inplace"}.isdisjoint(_keywords(key))
