"""Paddle's `while` and `if`: which variables they carry, and with which types.

Paddle lets a variable change its rank where control flow joins; pir does not. A Python number that
becomes a tensor starts with rank 0, and so does an undefined variable, which is a constant there.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import repeat
from typing import TYPE_CHECKING, Any

from pir.core.building.builder import Builder
from pir.core.building.transactions import transaction
from pir.core.building.value import Tensor, Value
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import BOOL, TensorType
from pir.core.operation import add_results
from pir.dialects import cf, pd_op
from pir.dialects.pd_op.support.constant_analysis import constant_of
from pir.dialects.pd_op.support.promotion import convert
from pir.formats.paddle.document import Node
from pir.formats.paddle.list_rules import RandomAccess, Tail

if TYPE_CHECKING:
    from pir.formats.paddle.translation import Translation


def _as_condition(x: Value) -> Tensor:
    """Paddle tests the first element."""
    return convert(x if x.size == 1 else x.reshape(-1)[0], BOOL)


def _is_undefined(x: Value, kind: TensorType, is_read: bool) -> bool:
    return not is_read and kind.ndim > 0 and kind.size != 1 and constant_of(x) is not None


def _common_type(x: Value, kind: TensorType, is_read: bool = False) -> TensorType:
    """A type that accepts `kind`, and `x` after `_coerce`."""
    if _is_undefined(x, kind, is_read):
        return kind
    own = x.type if constant_of(x) is None else x.type.with_dtype(kind.dtype)
    rank = max(own.ndim, kind.ndim)
    first, second = (t.with_shape((1,) * (rank - t.ndim) + t.shape) for t in (own, kind))
    joined = first.join(second)
    if joined is None or (own.ndim != kind.ndim and 1 not in (own.size, kind.size)):
        raise Error(f"a variable is both a {own} and a {kind}, which is not supported")
    return joined


def _coerce(x: Value, kind: TensorType, is_read: bool = False) -> Tensor:
    if _is_undefined(x, kind, is_read):
        if kind.is_static:
            return pd_op.full(kind.shape, constant_of(x), kind.dtype)
        return pd_op.placeholder(shape=kind.shape, dtype=kind.dtype)
    x = convert(x, kind.dtype)
    return pd_op.unsqueeze(x, range(kind.ndim - x.ndim)) if x.ndim < kind.ndim else x


def _type_of_either(x: Value, y: Value) -> TensorType:
    """A constant takes the type of the other value."""
    x, y = (x, y) if constant_of(x) is not None else (y, x)
    return _common_type(x, y.type)


def translate_if(translation: Translation, node: Node, cond: Value) -> Sequence[Value | None]:
    written = translation.written_by(node)
    kept = [k for k, x in enumerate(node.results) if translation.is_read(x)]
    branch, sides = pd_op.if_(_as_condition(cond)), []
    for block, new in zip(node.blocks, branch.op.blocks, strict=True):
        with Builder(new):
            yielded, updated = translation.region(block, (), written)
        sides.append([*(yielded[k] for k in kept), *updated])
    types = [_type_of_either(x, y) for x, y in zip(*sides)]
    add_results(branch.op, types)
    for new, side in zip(branch.op.blocks, sides):
        with Builder(new):
            cf.yield_(list(map(_coerce, side, types)))
    translation.values.update(zip(written, branch.results[len(kept) :]))
    results = dict(zip(kept, branch.results))
    return [results.get(k) for k in range(len(node.results))]


class _NeedsWiderTypes(Exception):
    """The body gives these types, which the loop variables do not accept."""


def translate_loop(
    translation: Translation, node: Node, cond: Value, *operands: Value
) -> Sequence[Value | None]:
    written = translation.written_by(node)
    growing = [x for x in written if translation.variables.may_only_grow(x, node)]
    types = None
    while True:  # a fixpoint: each round carries one more list, or widens a rank or a size
        try:
            with transaction():
                loop = _Loop(translation, node, operands, written, growing)
                return loop.build(cond, types or loop.initial_types())
        except RandomAccess as access:
            if access.tail not in loop.tails.values():  # it belongs to an enclosing loop
                raise
            growing, types = [x for x in growing if loop.tails[x] is not access.tail], None
        except _NeedsWiderTypes as wider:
            (types,) = wider.args


class _Loop:
    """Carries the live loop variables, the outer variables it writes, and last items of lists."""

    def __init__(
        self,
        translation: Translation,
        node: Node,
        operands: Sequence[Value],
        written: Sequence[int],
        growing: Sequence[int],
    ) -> None:
        self.translation, (self.body,), is_read = translation, node.blocks, translation.is_read
        own = list(zip(self.body.args, node.results, operands, strict=True))
        self.node, self.count = node, len(own)
        self.kept = [k for k, (arg, result, _) in enumerate(own) if is_read(arg) or is_read(result)]
        self.outer = [x for x in written if x not in growing]
        self.tails = {x: Tail(before) for x, before in zip(growing, translation.read(growing))}
        self.non_empty = [tail for tail in self.tails.values() if tail.before.shape[0] > 0]
        self.ids = [*(own[k][0] for k in self.kept), *self.outer]
        self.starts = [
            *(own[k][2] for k in self.kept),
            *translation.read(self.outer),
            *(tail.before[-1] for tail in self.non_empty),
        ]
        self.reads = [is_read(own[k][0]) for k in self.kept]
        self.reads += [True] * (len(self.starts) - len(self.kept))

    def initial_types(self) -> list[TensorType]:
        """Those of the initial values. Only a constant is widened to its declared type."""
        declared = [*map(self.body.args.get, self.ids), *[None] * len(self.non_empty)]
        types = [
            _common_type(x, kind, is_read) if kind and constant_of(x) is not None else x.type
            for x, kind, is_read in zip(self.starts, declared, self.reads)
        ]
        for k, variable in enumerate(self.ids):
            if earlier := self.translation.carried.get((self.node, variable)):
                types[k] = _common_type(self.starts[k], earlier, self.reads[k])
        return types

    def build(self, cond: Value, types: list[TensorType]) -> Sequence[Value | None]:
        starts = list(map(_coerce, self.starts, types, self.reads))
        loop = pd_op.while_(_as_condition(cond), starts, types)
        with Builder(loop.body):
            next_cond, nexts = self.build_body(starts, loop.args)
            if (wider := list(map(_common_type, nexts, types, repeat(True)))) != types:
                raise _NeedsWiderTypes(wider)
            cf.yield_([_as_condition(next_cond), *map(_coerce, nexts, types, repeat(True))])
        self.translation.carried |= {(self.node, x): kind for x, kind in zip(self.ids, types)}
        values = self.translation.values
        values.update(zip(self.outer, loop.results[len(self.kept) :]))
        values.update({x: tail.materialise(loop.op) for x, tail in self.tails.items()})
        results = dict(zip(self.kept, loop.results))
        return [results.get(k) for k in range(self.count)]

    def build_body(self, starts: Sequence[Value], args: Sequence[Value]) -> tuple[Value, list[Any]]:
        lasts = dict(zip(self.non_empty, args[len(self.ids) :]))
        known = {arg: constant_of(x) for arg, x in zip(args, starts) if x.dtype.kind == "i"}
        for tail in self.tails.values():
            tail.begin_iteration(lasts.get(tail), {x: n for x, n in known.items() if n is not None})
        bound = [*zip(self.ids, args), *self.tails.items()]
        (next_cond, *yielded), updated = self.translation.region(self.body, bound, self.outer)
        nexts = [
            *(yielded[k] for k in self.kept),
            *updated,
            *(tail.items[-1] for tail in self.non_empty),
        ]
        for tail in self.tails.values():
            tail.end_iteration(dict(zip(args, nexts)))
        return next_cond, nexts
