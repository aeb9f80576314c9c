"""What is known of a scalar while the program is built, which keeps shapes static."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from pir.core.building.value import Tensor, Value, handles
from pir.core.diagnostics.errors import Error
from pir.core.ir.traits import Trait
from pir.core.operation import ancestors

_MAX_DEPTH = 8
_MAX_STEPS = 32
_FACTORS = {
    "pd_op.add": (1, 1),
    "pd_op.subtract": (1, -1),
    "pd_op.negative": (-1,),
    "pd_op.assign": (1,),
    "pd_op.narrow": (1,),
    "pd_op.exact": (1,),
}


def constant_of(x: Tensor, depth: int = _MAX_DEPTH) -> Any:
    """The Python number that the scalar `x` is sure to be, or None."""
    if isinstance(x, list | tuple) or getattr(x, "ndim", 0) > 0:
        return None
    if not isinstance(x, Value):
        return np.asarray(x).item()
    op = x.op
    if op is not None and op.name == "pd_op.full":
        return op.attrs["value"]
    if op is None or not (depth and op.has(Trait.ELEMENTWISE) and op.definition.kernel):
        return None
    arrays = []
    for operand in handles(op.inputs):
        if (number := constant_of(operand, depth - 1)) is None:
            return None
        arrays.append(np.array(number, operand.dtype))
    try:
        with np.errstate(all="ignore"):
            return op.definition.kernel(np, *arrays, **op.attrs).item()
    except (Error, ValueError):
        return None  # it may never run, so it fails only when it does


def distance(start: Tensor, stop: Tensor) -> int | None:
    """`stop - start` for integer values, if that is a constant, as for `i*k` and `(i+1)*k`."""
    if not all(isinstance(x, Value) and x.dtype.kind in "iu" and not x.ndim for x in (start, stop)):
        return None
    terms, total = Counter({stop: 1}), 0
    terms[start] -= 1
    for _ in range(_MAX_STEPS):
        if not any(terms.values()):
            return total
        # No other term contains the latest one, so it can only cancel once it is expanded.
        latest = max((x for x, factor in terms.items() if factor), key=_program_order)
        factor = terms.pop(latest)
        if (number := constant_of(latest)) is not None:
            total += factor * number
        elif parts := _summands(latest):
            for part, share in parts:
                terms[part] += factor * share
        else:
            break
    return None


def _program_order(x: Value) -> tuple[float, float]:
    return (-1, 0) if x.op is None else (len(list(ancestors(x.op))), x.op.rank)


def _summands(x: Value) -> list[tuple[Value, int]]:
    """`x` as a sum of multiples of other values; empty if it is not one."""
    if x.op is None:
        return []
    operands = handles(x.op.inputs)
    if x.op.name == "pd_op.multiply":
        pairs = zip(operands, map(constant_of, operands[::-1]))
        return [(other, number) for other, number in pairs if number is not None][:1]
    if x.op.name == "pd_op.cast" and np.can_cast(operands[0].dtype, x.dtype):
        return [(operands[0], 1)]
    return list(zip(operands, _FACTORS.get(x.op.name, ())))
