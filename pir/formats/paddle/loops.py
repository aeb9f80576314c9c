"""`pd_op.while`: which variables the loop carries, and their types."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import repeat
from typing import TYPE_CHECKING, Any

from pir.core.building.builder import Builder
from pir.core.building.transactions import transaction
from pir.core.building.value import Value
from pir.core.ir.types import TensorType
from pir.dialects import cf, pd_op
from pir.dialects.pd_op.support.constant_analysis import constant_of
from pir.formats.paddle.document import Node
from pir.formats.paddle.joins import as_condition, common_type, fitted
from pir.formats.paddle.tails import RandomAccess, Tail

if TYPE_CHECKING:
    from pir.formats.paddle.translation import Translation


class _Wider(Exception):
    """The body gives these types, which the loop variables do not accept."""


def translate_loop(
    translation: Translation, node: Node, cond: Value, *operands: Value
) -> Sequence[Value | None]:
    written = translation.written_by(node)
    growing = [x for x in written if translation.variables.may_only_grow(x, node)]
    types = None
    while True:  # each round carries one more list, adds an axis or makes a size dynamic
        try:
            with transaction():
                loop = _Loop(translation, node, operands, written, growing)
                return loop.build(cond, types or loop.first_types())
        except RandomAccess as access:
            if access.tail not in loop.tails.values():  # it is that of a loop around this one
                raise
            growing, types = [x for x in growing if loop.tails[x] is not access.tail], None
        except _Wider as wider:
            (types,) = wider.args


class _Loop:
    """Carries Paddle's variables that matter, the outer ones that it writes, and ends of lists."""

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
        self.ended = [tail for tail in self.tails.values() if tail.before.shape[0] > 0]
        self.ids = [*(own[k][0] for k in self.kept), *self.outer]
        self.starts = [
            *(own[k][2] for k in self.kept),
            *translation.read(self.outer),
            *(tail.before[-1] for tail in self.ended),
        ]
        self.reads = [is_read(own[k][0]) for k in self.kept]
        self.reads += [True] * (len(self.starts) - len(self.kept))

    def first_types(self) -> list[TensorType]:
        """Only for a constant does the declared type know more than the start."""
        declared = [*map(self.body.args.get, self.ids), *[None] * len(self.ended)]
        types = [
            common_type(x, kind, is_read) if kind and constant_of(x) is not None else x.type
            for x, kind, is_read in zip(self.starts, declared, self.reads)
        ]
        for k, variable in enumerate(self.ids):
            if earlier := self.translation.carried.get((self.node, variable)):
                types[k] = common_type(self.starts[k], earlier, self.reads[k])
        return types

    def build(self, cond: Value, types: list[TensorType]) -> Sequence[Value | None]:
        starts = list(map(fitted, self.starts, types, self.reads))
        loop = pd_op.while_(as_condition(cond), starts, types)
        with Builder(loop.body):
            again, nexts = self.trip(starts, loop.args)
            if (wider := list(map(common_type, nexts, types, repeat(True)))) != types:
                raise _Wider(wider)
            cf.yield_([as_condition(again), *map(fitted, nexts, types, repeat(True))])
        self.translation.carried |= {(self.node, x): kind for x, kind in zip(self.ids, types)}
        values = self.translation.values
        values.update(zip(self.outer, loop.results[len(self.kept) :]))
        values.update({x: tail.whole(loop.op) for x, tail in self.tails.items()})
        results = dict(zip(self.kept, loop.results))
        return [results.get(k) for k in range(self.count)]

    def trip(self, starts: Sequence[Value], args: Sequence[Value]) -> tuple[Value, list[Any]]:
        lasts = dict(zip(self.ended, args[len(self.ids) :]))
        known = {arg: constant_of(x) for arg, x in zip(args, starts) if x.dtype.kind == "i"}
        for tail in self.tails.values():
            tail.begin_trip(lasts.get(tail), {x: n for x, n in known.items() if n is not None})
        bound = [*zip(self.ids, args), *self.tails.items()]
        (again, *yielded), left = self.translation.region(self.body, bound, self.outer)
        nexts = [*(yielded[k] for k in self.kept), *left, *(tail.items[-1] for tail in self.ended)]
        for tail in self.tails.values():
            tail.end_trip(dict(zip(args, nexts)))
        return again, nexts
