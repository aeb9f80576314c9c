"""The terms that describe a subgraph, and how each matches a value."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from typing import Any, Self, TypeAlias

from pir.core.attributes import exact_key, freeze
from pir.core.definition import OpDef
from pir.core.errors import Error
from pir.core.operation import Op
from pir.core.registry import lookup
from pir.core.value import Value, handles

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


def _operator(name: str) -> Callable[..., Node]:
    return lambda *operands: Node(lookup(f"pd_op.{name}"), operands, {})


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

    def accepts(self, definition: OpDef | None) -> bool:
        """Whether this could describe a result of such an op; None stands for a loop argument."""
        return True

    def match(self, subject: Any, found: Bindings, misses: Misses) -> list[Bindings]:
        """Each way to extend `found` so that this term describes `subject`."""
        for test, requirement in self._checks:
            if not test(subject):
                message = f"{self.name or 'it'} must {requirement}"
                return misses.note(found, lambda: f"{message}, but is {subject!r}")  # noqa: B023
        if self.name is None:
            return [found]
        if self.name not in found:
            return [{**found, self.name: subject}]
        if _is_same(found[self.name], subject):
            return [found]
        return misses.note(found, lambda: f"{self.name} stands for two different things")

    def __or__(self, other: Term) -> Either:
        return Either(self, other)

    __add__, __sub__, __neg__ = _operator("add"), _operator("subtract"), _operator("negative")
    __mul__, __truediv__ = _operator("multiply"), _operator("divide")
    __pow__, __matmul__ = _operator("pow"), _operator("matmul")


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
        self.sides = sides

    def parts(self) -> Iterator[Term]:
        yield self
        for side in self.sides:
            yield from side.parts()

    def match(self, subject: Any, found: Bindings, misses: Misses) -> list[Bindings]:
        ways = [way for side in self.sides for way in side.match(subject, found, misses)]
        return [more for way in ways for more in Term.match(self, subject, way, misses)]


def _attribute_term(name: str, expected: Any) -> Term:
    if isinstance(expected, Term):
        return expected
    if isinstance(expected, range | set | frozenset):

        def is_within(value: Any) -> bool:
            return all(x in expected for x in (value if isinstance(value, tuple) else [value]))

        return Var().where(is_within, f"have {name} in {expected}")
    key = freeze(expected)
    return Var().where(lambda value: value == key, f"have {name} = {expected}")


class Node(Term):
    """An op, standing for its first result; `node[k]` stands for another."""

    is_shared = is_commutative = False
    _versions: Sequence[int] = ()

    def __init__(
        self, kind: OpDef | Callable[[OpDef], object], operands: Sequence[Any], attrs: Any
    ) -> None:
        self.kind = kind
        self.operands = [Rest() if x is ... else x for x in operands]
        self.attrs = {name: _attribute_term(name, value) for name, value in attrs.items()}
        self._is_open = bool(operands) and isinstance(self.operands[-1], Rest)
        for operand in self.operands:
            if not isinstance(operand, Term):
                hint = "use Var, Splat or op.<name>(...), and give attributes by keyword"
                raise Error(f"{operand!r} is not a term", hint=hint)
        is_declared = attrs and isinstance(kind, OpDef) and not kind.region_count
        if is_declared and isinstance(kind, OpDef) and (wrong := attrs.keys() - kind.defaults):
            hint = f"it has {', '.join(kind.defaults) or 'none'}"
            raise Error(f"{kind.name} has no attribute {min(wrong)}", hint=hint)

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
            result = Value.of(op.results[0])
            ways = [more for way in ways for more in Term.match(self, result, way, misses)]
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
        return [more for way in ways for more in Term.match(self, subject, way, misses)]


class _Ops:
    """`op.add(X, Y)` describes a `pd_op.add`. `op(kind)(X, Y)` takes any op, or a test of ops.

    An attribute is given as a value, a range or set of values, or a `Var`. `...` stands for any
    remaining operands.
    """

    def __call__(self, kind: OpDef | Callable[[OpDef], object]) -> Callable[..., Node]:
        return lambda *operands, **attrs: Node(kind, operands, attrs)

    def __getattr__(self, name: str) -> Callable[..., Node]:
        if name.startswith("_"):
            raise AttributeError(name)
        return self(lookup(f"pd_op.{name.removesuffix('_')}"))


op = _Ops()
