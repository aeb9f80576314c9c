"""Integer range analysis: linear forms of integer scalars, and bounds on them.

    for i in range(8):
        for j in range(i):      ->      0 <= j <= i - 1 <= 6, so that i - j >= 1

A bound follows from how a value is defined, never from a branch around its use, so it holds
wherever the value is in scope. Arithmetic that may wrap round is not looked into.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import numpy as np
from xdsl.ir import Block, BlockArgument, OpResult, SSAValue

from pir.analysis.shape_sources import ShapeSources
from pir.core.building.value import Tensor, Value
from pir.core.ir.interfaces import IfLike, LoopLike
from pir.core.ir.traits import Trait
from pir.core.ir.types import DYNAMIC, INT64, MAX_ELEMENTS, TensorType, tensor_type
from pir.core.operation import Op, ancestors, block_of, comes_before, ops_of, parent_of, producer
from pir.dialects import cf, pd_op
from pir.dialects.pd_op.elementwise.python_numbers import MAX_ITERATIONS
from pir.dialects.pd_op.support.constant_analysis import constant_of, distance
from pir.dialects.pd_op.support.promotion import convert

_MAX_DEPTH = 40  # of definitions that are followed at once, which bounds the recursion
_MAX_SUBSTITUTIONS = 4

Interval = tuple[int, int]


@dataclass(frozen=True)
class Linear:
    """`constant + sum(factor * symbol)`. A symbol is a value that is not such a sum itself."""

    constant: int
    terms: Mapping[SSAValue, int] = field(default_factory=dict)

    def __add__(self, other: Linear | int) -> Linear:
        other = Linear(other) if isinstance(other, int) else other
        sums = ((x, self[x] + other[x]) for x in {**self.terms, **other.terms})
        return Linear(self.constant + other.constant, {x: k for x, k in sums if k})

    def __mul__(self, factor: int) -> Linear:
        terms = {x: k * factor for x, k in self.terms.items() if factor}
        return Linear(self.constant * factor, terms)

    def __sub__(self, other: Linear | int) -> Linear:
        return self + other * -1

    def __getitem__(self, symbol: SSAValue) -> int:
        return self.terms.get(symbol, 0)

    @staticmethod
    def of(symbol: SSAValue) -> Linear:
        return Linear(0, {symbol: 1})

    def substituted(self, replacements: Mapping[SSAValue, Linear]) -> Linear:
        terms = (replacements.get(x, Linear.of(x)) * k for x, k in self.terms.items())
        return sum(terms, Linear(self.constant))


class Counter(NamedTuple):
    variable: BlockArgument
    step: int  # 1 or -1
    iterations: Linear  # if the loop runs at all


class _Symbol(NamedTuple):
    interval: Interval
    #: Forms in earlier symbols.
    lower: tuple[Linear, ...] = ()
    upper: tuple[Linear, ...] = ()


def evaluate(form: Linear) -> Tensor:
    """An int, or ops that compute `form`."""
    total: Tensor = form.constant
    for symbol, factor in form.terms.items():
        term = convert(Value.of(symbol), INT64)
        term = term if abs(factor) == 1 else term * abs(factor)
        is_first = isinstance(total, int) and not total and factor > 0
        total = term if is_first else total + term if factor > 0 else total - term
    return total


def is_integer_scalar(x: SSAValue) -> bool:
    return isinstance(x.type, TensorType) and not x.type.ndim and x.type.dtype.kind in "iu"


def step_of(arg: BlockArgument) -> int | None:
    """What each iteration adds to a loop variable, if that is an induction variable."""
    loop = parent_of(arg.block)
    if not (loop and loop.implements(LoopLike) and is_integer_scalar(arg)):
        return None
    last = LoopLike(loop).terminator
    if last is None or not last.has(Trait.TERMINATOR) or tensor_type(arg).dtype != INT64:
        return None
    return distance(Value.of(arg), Value.of(last.operands[arg.index + 1]))


class Ranges:
    """Answers are cached. If the program `is_whole`, no push is still to be built."""

    def __init__(self, is_whole: bool = False) -> None:
        self._is_whole, self._depth = is_whole, 0
        self._forms: dict[SSAValue, Linear] = {}
        self._symbols: dict[SSAValue, _Symbol] = {}
        self._shapes = ShapeSources(is_whole)
        self._sizes: dict[tuple[SSAValue, int], Linear] = {}
        self._checks: dict[Block | None, list[Op]] = {}
        self._order: dict[Hashable, int] = {}  # a symbol comes after those in its bounds

    def form(self, x: SSAValue) -> Linear:
        if x in self._forms:
            return self._forms[x]
        limits, form = np.iinfo(tensor_type(x).dtype), Linear.of(x)
        self._symbols.setdefault(x, _Symbol((limits.min, limits.max)))
        if (op := producer(x)) is None or op.definition is cf.tuple_pop:
            self._forms[x] = form  # only these can be defined in terms of themselves
        self._depth += 1
        found = self._analyse(x) if self._depth < _MAX_DEPTH else None
        self._depth -= 1
        if found is not None:
            low, high = self.interval(found) if isinstance(found, Linear) else found.interval
            found = found if limits.min <= low and high <= limits.max else None
        if isinstance(found, _Symbol):
            self._symbols[x] = found
        self._forms[x] = found if isinstance(found, Linear) else form
        self._order[x] = len(self._forms)
        return self._forms[x]

    def size(self, x: SSAValue, axis: int) -> Linear | None:
        """That of an axis, if it is constant, was given, or is in some form that was asked for."""
        shape, op = tensor_type(x).shape, producer(source := self._shapes[x])
        if shape[axis] != DYNAMIC:
            return Linear(shape[axis])
        if op and op.definition is pd_op.full_with_tensor:
            return self.form(op.operands[shape[:axis].count(DYNAMIC)])
        return self._sizes.get((source, axis))

    def interval(self, form: Linear) -> Interval:
        return self.least(form), -self.least(form * -1)

    def least(self, form: Linear, substitutions: int = _MAX_SUBSTITUTIONS) -> int:
        """A number that `form` never falls below."""
        known = {x: self._symbols[x] for x in form.terms}
        least = form.constant + sum(k * known[x].interval[k < 0] for x, k in form.terms.items())
        bounds = {x: known[x].lower if k > 0 else known[x].upper for x, k in form.terms.items()}
        if not (substitutions and len(known) > 1 and any(bounds.values())):
            return least
        latest = max(filter(bounds.__getitem__, bounds), key=lambda x: self._order.get(x, -1))
        tighter = (form.substituted({latest: bound}) for bound in bounds[latest])
        return max(least, *(self.least(each, substitutions - 1) for each in tighter))

    def comparison(self, cond: SSAValue) -> Linear | None:
        """A form that is at least 0 just when `cond` holds."""
        op = producer(cond)
        if op is None or op.definition not in _ORDERINGS:
            return None
        if not all(map(is_integer_scalar, op.operands)):
            return None
        (sign, gap), (left, right) = _ORDERINGS[op.definition], map(self.form, op.operands)
        return (left - right) * sign - gap

    def counter(self, op: Op) -> Counter | None:
        """The variable that counts the iterations of a loop, if nothing else ends it."""
        loop = LoopLike(op)
        again = self.comparison(loop.next_condition) or Linear(0)
        for start, arg in zip(loop.starts, loop.body.args):
            if again[arg] in (1, -1) and step_of(arg) == -again[arg]:
                count = again.substituted({arg: self.form(start)}) + 2
                surely_runs = constant_of(Value.of(loop.condition)) and self.least(count) > 0
                is_fixed = all(block_of(x) is not loop.body for x in count.terms)
                is_tested = count - 1 in (self.comparison(loop.condition), *self._checked(op))
                if is_fixed and (surely_runs or is_tested):
                    return Counter(arg, -again[arg], count)
        return None

    def _checked(self, loop: Op) -> Iterator[Linear]:
        """Forms that are at least 0 since a check has passed, if the loop has no test on entry."""
        if not constant_of(Value.of(LoopLike(loop).condition)):
            return
        for op in (loop, *ancestors(loop)):
            if (block := op.parent) and block not in self._checks:
                self._checks[block] = [
                    x for x in ops_of(block) if x.definition is pd_op.check_count
                ]
            for check in self._checks.get(block, ()):
                if check.parent is block and comes_before(check, op):
                    yield from self._facts(check.operands[1])

    def _facts(self, cond: SSAValue) -> Iterator[Linear]:
        """Forms that are at least 0 if `cond` holds."""
        op = producer(cond)
        if op and op.definition in (pd_op.assign, pd_op.bitwise_and, pd_op.logical_and):
            for x in op.operands if tensor_type(op.operands[0]).dtype.kind == "b" else ():
                if fact := self.comparison(x):
                    yield fact
        elif fact := self.comparison(cond):
            yield fact

    def _analyse(self, x: SSAValue) -> Linear | _Symbol | None:
        if isinstance(x, BlockArgument):
            return self._induction_variable(x)
        op, position = cast(Op, producer(x)), cast(OpResult, x).index
        if op.definition is pd_op.full:
            return Linear(int(op.attrs["value"]))
        if op.definition is pd_op.numel:
            return self._count(x, op.operands[0], op.attrs["axis"])
        if op.implements(IfLike):
            return self._one_of(IfLike(op).sources(position))
        if op.definition is cf.tuple_pop and self._is_whole:
            return self._one_of(
                [push.operands[position + 1] for push in cf.pushes(cf.stack_of(op))]
            )
        if op.definition is pd_op.where:
            return self._selection(*op.operands)
        if op.has(Trait.ELEMENTWISE) and all(map(is_integer_scalar, op.operands)):
            return self._arithmetic(op, *map(self.form, op.operands))
        return None

    def _count(self, x: SSAValue, array: SSAValue, axes: Sequence[int]) -> _Symbol:
        """It stays a symbol, since the size that it equals may be out of scope where it is used."""
        size = self.size(array, axes[0]) if len(axes) == 1 else None
        if size is None and len(axes) == 1:
            self._sizes[self._shapes[array], axes[0]] = Linear.of(x)
        same = () if size is None else (size,)
        return _Symbol((0, MAX_ELEMENTS), same, same)

    def _arithmetic(
        self, op: Op, x: Linear, y: Linear = Linear(0), *_: Linear
    ) -> Linear | _Symbol | None:
        (a, b), (c, d) = self.interval(x), self.interval(y)
        match op.definition:
            case pd_op.assign | pd_op.cast:
                return x
            case pd_op.negative:
                return x * -1
            case pd_op.add:
                return x + y
            case pd_op.subtract:
                return x - y
            case pd_op.multiply if not (x.terms and y.terms):
                return x * y.constant if x.terms else y * x.constant
            case pd_op.multiply:
                return _Symbol((min(corners := (a * c, a * d, b * c, b * d)), max(corners)))
            case pd_op.minimum | pd_op.maximum:
                return self._extreme(x, y, is_least=op.definition is pd_op.minimum)
            case pd_op.floor_divide if a >= 0 and c > 0:
                return _Symbol((a // d, b // c), upper=(x,))
            case pd_op.remainder if c > 0:
                return _Symbol((0, d - 1))
            case pd_op.bitwise_and if a >= 0 or c >= 0:
                return _Symbol((0, b if a >= 0 else d))
        return None

    def _extreme(self, x: Linear, y: Linear, is_least: bool) -> _Symbol:
        (a, b), (c, d) = self.interval(x), self.interval(y)
        if is_least:
            return _Symbol((min(a, c), min(b, d)), upper=(x, y))
        return _Symbol((max(a, c), max(b, d)), lower=(x, y))

    def _selection(self, cond: SSAValue, yes: SSAValue, no: SSAValue) -> _Symbol | None:
        """Python's `min` and `max` are traced as a `where`."""
        x, y, test = self.form(yes), self.form(no), self.comparison(cond)
        for difference, is_least in ((y - x, True), (x - y, False)):
            if test in (difference, difference - 1):
                return self._extreme(x, y, is_least)
        return self._one_of([yes, no])

    def _one_of(self, values: list[SSAValue]) -> _Symbol | None:
        if not (values and all(map(is_integer_scalar, values))):
            return None
        lows, highs = zip(*(self.interval(self.form(x)) for x in values))
        return _Symbol((min(lows), max(highs)))

    def _induction_variable(self, arg: BlockArgument) -> _Symbol | None:
        if not (step := step_of(arg)) or not (op := parent_of(arg.block)):
            return None
        loop, sign = LoopLike(op), 1 if step > 0 else -1
        start = self.form(loop.starts[arg.index])
        ends = [end + k * step * MAX_ITERATIONS for end in self.interval(start) for k in (0, 1)]
        if max(map(abs, ends)) >= 1 << 62:
            return None
        self._symbols[arg] = _Symbol((low := min(ends), high := max(ends)))  # so it cannot wrap
        on_entry, limits = [Linear(0), *self._facts(loop.condition), *self._checked(op)], []
        for fact in self._facts(loop.next_condition):
            limit = fact.substituted({arg: Linear(0)}) * sign + step
            is_fixed = all(block_of(x) is not loop.body for x in limit.terms)
            holds_first = (self.least((limit - start) * sign - known) >= 0 for known in on_entry)
            if fact[arg] == -sign and is_fixed and any(holds_first):
                limits.append(limit)
        if step > 0:
            high = min([high, *(self.interval(x)[1] for x in limits)])
            return _Symbol((low, high), (start,), tuple(limits))
        return _Symbol((max([low, *map(self.least, limits)]), high), tuple(limits), (start,))


# `(left - right) * sign - gap` is at least 0 where the comparison holds.
_ORDERINGS: dict[object, tuple[int, int]] = {
    pd_op.less_than: (-1, 1),
    pd_op.less_equal: (-1, 0),
    pd_op.greater_than: (1, 1),
    pd_op.greater_equal: (1, 0),
}
