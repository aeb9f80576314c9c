"""Constant folding: small ops on constants are computed at compile time, by their NumPy kernels.

%c = add(full {value = 2.0}, full {value = 3.0})   ->   %c = full {value = 5.0}
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from xdsl.ir import SSAValue

from pir.core.building.value import Value, handles
from pir.core.definition import OpDef, unpack
from pir.core.ir.attributes import exact_key
from pir.core.ir.traits import Trait
from pir.core.ir.types import Array, TensorType, tensor_type
from pir.core.operation import Op, producer
from pir.core.program import Program
from pir.core.rewrite import terms
from pir.core.rewrite.greedy_driver import PatternSet
from pir.core.rewrite.passes import register_pass
from pir.core.rewrite.pattern import rewrite
from pir.core.rewrite.terms import Bindings, Misses, Rest, Var
from pir.dialects import pd_op

_MAX_FOLDED_ELEMENTS = 256  # larger constants would bloat the program


def splat_of(value: SSAValue) -> Any:
    """The NumPy scalar in every element of `value`, or None."""
    op = producer(value)
    if op is None or op.definition is not pd_op.full:
        return None
    with np.errstate(all="ignore"):
        return op.attrs["dtype"].type(op.attrs["value"])


def _array_of(constant: SSAValue) -> Array:
    if (splat := splat_of(constant)) is not None:
        return np.full(tensor_type(constant).shape, splat)
    return np.array(cast(Op, producer(constant)).attrs["values"])


class Splat(Var):
    """In a pattern, a constant with one number in every element. It stands for that number."""

    def accepts(self, definition: OpDef | None) -> bool:
        return definition is pd_op.full

    def match(self, subject: Any, found: Bindings, misses: Misses) -> list[Bindings]:
        if (number := splat_of(subject.ssa)) is None:
            return misses.note(found, lambda: f"expected a constant, but found {subject!r}")
        return super().match(number, found, misses)


def is_constant(definition: OpDef) -> bool:
    return definition in (pd_op.full, pd_op.assign_value)


def _is_foldable(definition: OpDef) -> bool:
    return definition.kernel is not None and not definition.has_effect


def _are_constant(operands: Sequence[Value]) -> bool:
    return all(x.op and is_constant(x.op.definition) for x in operands)


_CONSTANTS = terms.op(is_constant)().shared(), Rest().where(_are_constant, "be constants")


@rewrite(terms.op(_is_foldable)(*_CONSTANTS))
def fold_constants(root: Op) -> Sequence[Value] | None:
    """An op that fails is left as it is, since it may never run."""
    try:
        with np.errstate(all="ignore"):
            return _folded(root)
    except Exception:
        return None


@register_pass
def constant_folding(program: Program) -> int:
    """Compute ahead of time the small ops whose operands are all constant."""
    return PatternSet(fold_constants)(program)


def _folded(op: Op) -> Sequence[Value] | None:
    definition = op.definition
    assert definition.kernel is not None
    types = [x.type for x in handles(op.results)]
    if not all(kind.is_static for kind in types):
        return None
    splats = [splat_of(x) for x in op.inputs]
    is_splat = all(splat is not None for splat in splats)
    if is_splat and definition.has(Trait.VIEW) and not definition.can_raise(op):
        return [_constant(splats[0], types[0])]
    if is_splat and definition.has(Trait.ELEMENTWISE) and types[0].size:
        # Two elements keep NumPy from the shortcuts that it takes for a scalar.
        samples = (
            np.full(2, splat) if x.size > 1 else splat
            for x, splat in zip(handles(op.inputs), splats)
        )
        return [_constant(definition.kernel(np, *samples, **op.attrs), types[0])]
    if max(x.size for x in handles([*op.inputs, *op.results])) > _MAX_FOLDED_ELEMENTS:
        return None
    results = unpack(definition.kernel(np, *map(_array_of, op.inputs), **op.attrs))
    return list(map(_constant, results, types))


def _constant(values: Any, kind: TensorType) -> Any:
    values = np.asarray(values, kind.dtype)
    if len(set(map(exact_key, values.flat))) == 1:
        return pd_op.full(kind.shape, values.flat[0], kind.dtype)
    return pd_op.assign_value(values=values)
