"""Composite ops, whose types and effects are found by expanding them into a scratch block."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from xdsl.ir import Block

from pir.core.building.builder import Builder, fresh_state, state
from pir.core.building.operands import as_tensor
from pir.core.building.transactions import prune, transaction
from pir.core.building.value import Tensor, Value, handles
from pir.core.definition.op_def import Attrs, OpDef
from pir.core.definition.signature import unpack
from pir.core.ir.attributes import Literal, cache_key, freeze
from pir.core.ir.types import TensorType
from pir.core.operation import Op, contents_read, walk


class Summary(NamedTuple):
    result_types: tuple[TensorType, ...]
    shape_only: frozenset[int]
    can_raise: bool


def expand(definition: OpDef, operands: Sequence[Value], attrs: Attrs) -> list[Value]:
    """Build the ops that a composite stands for, and only those that its results need."""
    assert definition.expand is not None
    with transaction() as built:
        results = [as_tensor(x) for x in unpack(definition.expand(*operands, **attrs))]
    prune(built, [result.ssa for result in results])
    return results


def summarise(definition: OpDef, types: Sequence[TensorType], attrs: Attrs) -> Summary:
    return _summarise(definition, tuple(types), cache_key(attrs))


@lru_cache(maxsize=4096)
def _summarise(
    definition: OpDef, types: tuple[TensorType, ...], attrs: tuple[tuple[str, Literal], ...]
) -> Summary:
    block = Block(arg_types=types)
    with fresh_state(), Builder(block):
        results = expand(definition, handles(block.args), {k: v.data for k, v in attrs})
    read = {result.ssa for result in results}
    read.update(x for op in walk(block) for x in contents_read(op))
    return Summary(
        tuple(result.type for result in results),
        frozenset(arg.index for arg in block.args if arg not in read),
        any(op.definition.can_raise(op) for op in walk(block)),
    )


class Composite(OpDef):
    """An op that `expand` defines. It stays one op in the program until that is lowered.

    One that has its own `infer`, `kernel` and `vjp` is expanded only for native code.
    """

    def build(self, /, *operands: Tensor, **attrs: Any) -> Tensor:
        if state.should_expand is None:
            return super().build(*operands, **attrs)
        values = [as_tensor(x) for x in operands]
        if not state.should_expand(self, values):
            return super().build(*values, **attrs)
        return self.pack(expand(self, values, {k: freeze(v) for k, v in attrs.items()}))

    def infer(self, *types: Any, **attrs: Any) -> Any:
        return summarise(self, types, attrs).result_types

    def _summary(self, op: Op) -> Summary:
        return summarise(self, [x.type for x in handles(op.inputs)], op.attrs)

    def shape_only(self, op: Op) -> frozenset[int]:
        return self._summary(op).shape_only

    def can_raise(self, op: Op) -> bool:
        return self._summary(op).can_raise
