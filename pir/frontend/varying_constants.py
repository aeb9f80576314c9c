"""Spares a function that is traced on every call from being compiled on every call too.

Its programs tend to differ only in constants: a random draw, or a count that it keeps. Those that
have differed become inputs, so that the next program is one that has been compiled.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pir.core.building.builder import Builder, derived_from
from pir.core.definition.inputs_outputs import inputs_of
from pir.core.ir.attributes import exact_key
from pir.core.ir.types import Array
from pir.core.operation import Op, ops_of, replace
from pir.core.program import Program
from pir.dialects import pd_op
from pir.interpreter.cache.lru_cache import LruCache

_VARIES = object()


def _contents(op: Op) -> Any:
    return op.attrs["value" if op.definition is pd_op.full else "values"]


class VaryingConstants:
    def __init__(self) -> None:
        # For each sequence of ops and types, a hash of each constant, or `_VARIES`.
        self._earlier = LruCache[list[object]](32)

    def extract(self, program: Program) -> list[Array]:
        """Adds inputs to `program` behind its others, and gives what to feed them."""
        ops = list(program.walk())
        constants = [op for op in ops if op.definition in (pd_op.full, pd_op.assign_value)]
        hashes: list[object] = [hash(exact_key(_contents(op))) for op in constants]
        outline = hash(tuple((op.name, op.result_types) for op in ops))
        earlier = self._earlier.get(outline) or self._earlier.keep(outline, hashes)
        earlier[:] = [old if old == new else _VARIES for old, new in zip(earlier, hashes)]
        arrays: list[Array] = []
        for op in [op for op, state in zip(constants, earlier) if state is _VARIES]:
            kind: Any = op.results[0].type
            anchor = ops_of(program.block)[len(inputs_of(program.block))]
            with Builder.before(anchor), derived_from(op):
                value = pd_op.data(f"outer.constant{len(arrays)}", kind.shape, kind.dtype)
            arrays.append(np.full(kind.shape, _contents(op), kind.dtype))
            replace(op, [value.ssa])
        return arrays
