"""The terms that describe a subgraph, and how each matches a value."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial
from numbers import Real
from typing import Any, Self, TypeAlias

import numpy as np

from pir.core.building.value import Value, handles
from pir.core.definition import Attrs, OpDef
from pir.core.diagnostics.errors import Error
from pir.core.ir.attributes import exact_key, freeze
from pir.core.ir.registry import lookup
from pir.core.operation import Op

# What each name stands for, and the op that each `Node` has matched.
Bindings: TypeAlias = "dict[str | Node, Any]"


class Misses:
    """Keeps the reason of the attempt that got furthest. Reasons are put in words on demand."""

    def __init__(self) -> None:
        self._progress = -1
        self.reason: Callable[[], str] = str

    def note(self, found: Bindings, reason: Callable[[], str]) -> list[Bindings]:
        if len(found) > self._progress:
            self._progress, self.reason = len(found), reason
        return []

    def note_refusal(self, found: Bindings, reason: str) -> None:
        """A whole match that was then declined got further than any part of it."""
        if len(found) >= self._progress:
            self._progress, self.reason = len(found) + 1, lambda: reason


def _operator(name: str, *, reflected: bool = False) -> Callable[..., Node]:
    def apply(*operands: Any) -> Node:
        return Node(lookup(f"pd_op.{name}"), operands[::-1] if reflected else operands, {})

    return apply


def _operators(name: str) -> tuple[Callable[..., Node], Callable[..., Node]]:
    return _operator(name), _operator(name, reflected=True)


class Term:
    """Describes a value. A name or a term that appears twice stands for one value."""

    name: str | None = None
    _checks: tuple[tuple[Callable[[Any], object], str], ...] = ()

    def _with(self, **fields: Any) -> Self:
        changed = copy(self)
        vars(changed).update(fields)
        return changed

    def named(self, name: str) -> Self:
        """Hand what this matches to the rewrite's parameter `name`."""
        return self._with(name=name)

    def where(self, test: Callable[[Any], object], requirement: str | None = None) -> Self:
        """Match only what passes `test`. Tests run in the order given."""
        words = requirement or f"pass {getattr(test, '__name__', test)}"
        return self._with(_checks=(*self._checks, (test, words)))

    def parts(self) -> Iterator[Term]:
        """This term and all those inside it."""
        yield self

    def alternatives(self) -> Sequence[Term]:
        """The terms between which `|` chooses."""
        return [self]

    def accepts(self, definition: OpDef | None) -> bool:
        """Whether this could describe a result of such an op; None stands for a loop argument."""
        return True

    def match(self, subject: Any, found: Bindings, misses: Misses) -> list[Bindings]:
        """Each way to extend `found` so that this term describes `subject`."""
        return self._bind(subject, found, misses)

    def _bind_all(self, subject: Any, ways: list[Bindings], misses: Misses) -> list[Bindings]:
        return [more for way in ways for more in self._bind(subject, way, misses)]

    def _bind(self, subject: Any, found: Bindings, misses: Misses) -> list[Bindings]:
        """Apply the tests of `where` and the name, which any term may have."""
        for test, requirement in self._checks:
            if not test(subject):
                return misses.note(found, partial(self._unmet, requirement, subject))
        if self.name is None:
            return [found]
        if self.name not in found:
            return [{**found, self.name: subject}]
        if _is_same(found[self.name], subject):
            return [found]
        return misses.note(found, lambda: f"{self.name} stands for two different things")

    def _unmet(self, requirement: str, subject: Any) -> str:
        return f"{self.name or 'it'} must {requirement}, but is {subject!r}"

    def __or__(self, other: Term) -> Either:
        return Either(self, other)

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __truediv__, __rtruediv__ = _operators("divide")
    __pow__, __rpow__ = _operators("pow")
    __matmul__, __neg__, __abs__ = _operator("matmul"), _operator("negative"), _operator("abs")
    __lt__, __le__ = _operator("less_than"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater_than"), _operator("greater_equal")


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, list):
        return isinstance(second, list) and list(map(id, first)) == list(map(id, second))
    return first is second if isinstance(first, Value) else exact_key(first) == exact_key(second)


class Var(Term):
    """An input of the subgraph, or the value of an attribute."""

    def __init__(self, name: str | None = None) -> None:
        self.name = name


class Rest(Var):
    """As the last operand: all the remaining ones, as a list."""


class Either(Term):
    """`a | b`. A name that the matching side lacks stands for None."""

    def __init__(self, *sides: Term) -> None:
        self.sides = list(map(_operand_term, sides))

    def alternatives(self) -> Sequence[Term]:
        if self.name or self._checks:
            return [self]
        return [term for side in self.sides for term in side.alternatives()]

    def parts(self) -> Iterator[Term]:
        yield self
        for side in self.sides:
            yield from side.parts()

    def match(self, subject: Any, found: Bindings, misses: Misses) -> list[Bindings]:
        ways = [way for side in self.sides for way in side.match(subject, found, misses)]
        return self._bind_all(subject, ways, misses)


def _operand_term(operand: Any) -> Term:
    if isinstance(operand, Real):
        constant = Node(lookup("pd_op.full"), (), {}).shared()
        return constant.where(lambda x: _holds(x.op.attrs, operand), f"be {operand}")
    if not isinstance(operand, Term) and operand is not ...:
        hint = "use a number, Var, Splat or op.<name>(...), and give attributes by keyword"
        raise Error(f"{operand!r} is not a term", hint=hint)
    return Rest() if operand is ... else operand


def _holds(full: Attrs, number: Real) -> bool:
    """A float is compared in the constant's dtype, where 0.0 is not -0.0."""
    if full["dtype"].kind != "f":
        return bool(full["value"] == number)
    with np.errstate(over="ignore"):
        return _is_same(*map(full["dtype"].type, (full["value"], number)))


def _attribute_term(name: str, expected: Any) -> Term:
    """A list of axes also fits if each of them is within a range, or if it is the one given."""
    if isinstance(expected, Term):
        return expected
    if isinstance(expected, range | set | frozenset):

        def is_within(value: Any) -> bool:
            is_list = isinstance(value, tuple)
            return value in expected or (is_list and all(x in expected for x in value))

        return Var().where(is_within, f"have {name} in {expected}")
    key = freeze(expected)
    return Var().where(lambda value: _is_equal(value, key), f"have {name} = {expected}")


def _is_equal(value: Any, key: Any) -> bool:
    return np.array_equal(value, key) if isinstance(value, np.ndarray) else value in (key, (key,))


class Node(Term):
    """An op, standing for its first result; `node[k]` stands for another."""

    is_shared = is_commutative = False
    _versions: Sequence[int] = ()

    def __init__(
        self, kind: OpDef | Callable[[OpDef], object], operands: Sequence[Any], attrs: Any
    ) -> None:
        self.kind = kind
        self.operands = list(map(_operand_term, operands))
        self.attrs = {name: _attribute_term(name, value) for name, value in attrs.items()}
        self._is_open = bool(operands) and isinstance(self.operands[-1], Rest)
        if isinstance(kind, OpDef) and hasattr(kind, "infer"):
            self._check_against(kind)

    def _check_against(self, kind: OpDef) -> None:
        """Refuse a description that no such op could fit."""
        if wrong := self.attrs.keys() - kind.defaults:
            hint = f"it has {', '.join(kind.defaults) or 'none'}"
            raise Error(f"{kind.name} has no attribute {min(wrong)}", hint=hint)
        if not (kind.is_variadic or self._is_open or len(self.operands) == len(kind.operand_names)):
            raise Error(
                f"{kind.name} takes ({', '.join(kind.operand_names)}), "
                f"not {len(self.operands)} operands",
                hint="give attributes by keyword, and write ... for any remaining operands",
            )

    def shared(self) -> Self:
        """Let this intermediate have other users, and stand in an outer block. It then stays."""
        return self._with(is_shared=True)

    def either_order(self) -> Self:
        """Try the operands reversed as well."""
        return self._with(is_commutative=True)

    def versions(self, *versions: int) -> Self:
        """Decline the op once its `version` is none of these."""
        return self._with(_versions=versions)

    def __getitem__(self, position: int) -> Result:
        return Result(self, position)

    def accepts(self, definition: OpDef | None) -> bool:
        if definition is None or isinstance(self.kind, OpDef):
            return definition is self.kind
        return bool(self.kind(definition))

    def accepts_sources(self, sources: Sequence[OpDef | None]) -> bool:
        """A first look at an op, by the kinds of op that its operands come from."""
        orders = (sources, sources[::-1]) if self.is_commutative else (sources,)
        return any(all(x.accepts(y) for x, y in zip(self.operands, order)) for order in orders)

    def parts(self) -> Iterator[Term]:
        yield self
        for term in (*self.operands, *self.attrs.values()):
            yield from term.parts()

    def match(self, subject: Any, found: Bindings, misses: Misses) -> list[Bindings]:
        return self.match_result(subject, 0, found, misses)

    def match_result(
        self, value: Value, position: int, found: Bindings, misses: Misses
    ) -> list[Bindings]:
        source = value.op
        if source is None or not self.accepts(source.definition):
            return misses.note(found, lambda: f"expected {self}, but found {value!r}")
        if position >= len(source.results) or source.results[position] is not value.ssa:
            return misses.note(found, lambda: f"{value!r} is not result {position} of its op")
        return self.match_op(source, found, misses)

    def match_op(self, op: Op, found: Bindings, misses: Misses) -> list[Bindings]:
        if self in found:
            if found[self] is op:
                return [found]
            return misses.note(
                found, lambda: f"one {self} must serve both users, but there are two"
            )
        if self._versions and (version := op.definition.version) not in self._versions:
            known = list(self._versions)
            return misses.note(found, lambda: f"{op.name} has version {version}, not in {known}")
        found = {**found, self: op}
        operands = handles(op.inputs)
        ways = self._match_operands(op, operands, found, misses)
        if self.is_commutative:
            ways += self._match_operands(op, operands[::-1], found, misses)
        for name, term in self.attrs.items():
            ways = [more for way in ways for more in term.match(op.attrs.get(name), way, misses)]
        if op.results and (self.name or self._checks):
            ways = self._bind_all(Value.of(op.results[0]), ways, misses)
        return ways

    def _match_operands(
        self, op: Op, operands: list[Any], found: Bindings, misses: Misses
    ) -> list[Bindings]:
        count = len(self.operands) - self._is_open
        if len(operands) < count or (len(operands) > count and not self._is_open):
            return misses.note(found, lambda: f"{op.name} does not have {count} operands")
        ways = [found]
        for term, subject in zip(self.operands, (*operands[:count], operands[count:])):
            ways = [more for way in ways for more in term.match(subject, way, misses)]
        return ways

    def __str__(self) -> str:
        if isinstance(self.kind, OpDef):
            return self.kind.name
        return f"an op that passes {getattr(self.kind, '__name__', self.kind)}"


class Result(Term):
    """One of the results of an op that has several."""

    def __init__(self, node: Node, position: int) -> None:
        self.node, self.position = node, position

    def parts(self) -> Iterator[Term]:
        yield self
        yield from self.node.parts()

    def match(self, subject: Any, found: Bindings, misses: Misses) -> list[Bindings]:
        ways = self.node.match_result(subject, self.position, found, misses)
        return self._bind_all(subject, ways, misses)


class _Ops:
    """`op.add(X, Y)` describes a `pd_op.add`. `op(kind)(X, Y)` takes any op, or a test of ops.

    An attribute is given as a value, a range or set of values, or a `Var`. A number stands for a
    constant that holds it, and `...` for any remaining operands.
    """

    def __call__(self, kind: OpDef | Callable[[OpDef], object]) -> Callable[..., Node]:
        return lambda *operands, **attrs: Node(kind, operands, attrs)

    def __getattr__(self, name: str) -> Callable[..., Node]:
        if name.startswith("_"):
            raise AttributeError(name)
        return self(lookup(f"pd_op.{name.removesuffix('_')}"))


op = _Ops()
