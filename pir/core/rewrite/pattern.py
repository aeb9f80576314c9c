"""A pattern: a subgraph, the rules under which it may be taken out, and its replacement."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple, cast

from xdsl.dialects.builtin import ModuleOp

from pir.core.building.builder import Builder, derived_from, fresh_state
from pir.core.building.transactions import discard, transaction
from pir.core.building.value import Value
from pir.core.definition import unpack
from pir.core.definition.inputs_outputs import Output
from pir.core.diagnostics.errors import Error, account_of
from pir.core.diagnostics.location import describe
from pir.core.ir.types import VectorType
from pir.core.operation import Op, ancestors, comes_before, erase, producer, replace, users
from pir.core.program import Program
from pir.core.rewrite.terms import Bindings, Misses, Node, Term


class Decline(NamedTuple):
    """What a rewrite returns instead of None, to say why it leaves a match alone."""

    reason: str


class Pattern:
    """Made by `@rewrite`. It is tried at the op that computes its first output, the root."""

    def __init__(self, outputs: Sequence[Term], function: Callable[..., Any]) -> None:
        choices = [x.alternatives() if isinstance(x, Term) else [x] for x in outputs]
        if not choices or not all(isinstance(x, Node) for choice in choices for x in choice):
            raise Error(
                "a pattern's outputs must be ops",
                hint="write @rewrite(op.exp(X)); of `a | b`, name and test each side by itself",
            )
        #: The outputs, for each way to choose among their alternatives.
        self.forms = cast(list[Sequence[Node]], list(product(*choices)))
        self.name: str = getattr(function, "__name__", repr(function))
        self._function, self.__doc__ = function, function.__doc__
        self.size = max(map(_size, self.forms))
        names = {part.name for output in outputs for part in output.parts() if part.name}
        parameters = inspect.signature(function).parameters.values()
        self._parameters = [x.name for x in parameters if x.name in (*names, "root")]
        for x in parameters:
            if x.name not in self._parameters and x.default is x.empty:
                hint = f"the pattern names {', '.join(sorted(names)) or 'nothing'}"
                problem = f"{self.name} takes {x.name}, which nothing binds"
                raise Error(problem, hint=f"{hint}; `root` is its op")

    def __repr__(self) -> str:
        return f"<pattern {self.name}>"

    def apply(self, root: Op, misses: Misses) -> list[Op] | None:
        """Replace the first match at `root` that is allowed, and return the ops built for it."""
        try:
            for form, found in self._matches(root, misses):
                outcome = self._replace([found[output] for output in form], found)
                if not isinstance(outcome, Decline):
                    return outcome
                misses.note_refusal(found, outcome.reason)
        except Exception as cause:
            raise Error(f"pattern {self.name} failed", account_of(cause)).at(root) from cause
        return None

    def explain(self, at: Op | Value) -> str:
        """Whether this pattern applies at an op, or why not. The program stays as it is."""
        root = at.op if isinstance(at, Value) else at
        module = root.get_toplevel_object() if isinstance(root, Op) else None
        if not isinstance(module, ModuleOp):
            raise Error(f"{at!r} is not an op in a program, nor the result of one")
        program, misses = Program(module), Misses()
        twin = dict(zip(program.walk(), program.clone().walk()))[cast(Op, root)]
        where = f"{twin.name} at {describe(twin.location)}"
        if not any(form[0].accepts(twin.definition) for form in self.forms):
            roots = " or ".join(dict.fromkeys(str(form[0]) for form in self.forms))
            return f"{self.name} does not match {where}: its root is {roots}"
        with fresh_state():
            if self.apply(twin, misses) is not None:
                return f"{self.name} matches {where}"
        return f"{self.name} does not match {where}: {misses.reason()}"

    def _matches(self, root: Op, misses: Misses) -> Iterator[tuple[Sequence[Node], Bindings]]:
        for form in self.forms:
            ways = form[0].match_op(root, {}, misses) if form[0].accepts(root.definition) else []
            for output in form[1:]:
                ways = [more for way in ways for more in self._extend(output, way, root, misses)]
            yield from ((form, found) for found in ways)

    def _extend(self, output: Node, found: Bindings, root: Op, misses: Misses) -> list[Bindings]:
        """A further output lies a few ops downstream of something that has matched."""
        if output in found:
            return [found]
        matched = [op for key, op in found.items() if isinstance(key, Node)]
        values = [x for op in matched for x in (*op.inputs, *op.results)]
        near: dict[Op, None] = {}
        for _ in range(_size([output])):
            reached = [user for x in values for user in users(x) if user.parent is root.parent]
            values = [x for op in dict.fromkeys(reached) if op not in near for x in op.results]
            near.update(dict.fromkeys(reached))
        fitting = [op for op in near if op not in matched and output.accepts(op.definition)]
        if not fitting:
            return misses.note(found, lambda: f"nothing in its block is the output {output}")
        return [more for op in fitting for more in output.match_op(op, found, misses)]

    def _replace(self, outputs: Sequence[Op], found: Bindings) -> list[Op] | Decline:
        nodes = {key: op for key, op in found.items() if isinstance(key, Node)}
        anchor = _objection(nodes, outputs) or _insertion_point(set(nodes.values()), outputs)
        if isinstance(anchor, Decline):
            return anchor
        bound: Bindings = {"root": outputs[0], **found}
        with Builder.before(anchor), derived_from(outputs[0]), transaction() as built:
            given = self._function(**{name: bound.get(name) for name in self._parameters})
        if objection := _misfit(given, outputs) or _too_early(built, given, anchor, outputs):
            discard(built)
            return objection
        values = iter(unpack(given))
        for output in outputs:
            replace(output, [next(values).ssa for _ in output.results])
        _erase_unused(nodes.values(), outputs)
        return built


def _size(outputs: Sequence[Node]) -> int:
    return len({part for output in outputs for part in output.parts() if isinstance(part, Node)})


def _objection(nodes: dict[Node, Op], outputs: Sequence[Op]) -> Decline | None:
    """An intermediate is about to vanish, so nothing else may depend on it."""
    inside = set(nodes.values())
    for node, op in nodes.items():
        if op.definition.has_effect and not (node.is_shared or [op] == outputs):
            return Decline(f"{op.name} has an effect, so it cannot be moved")
        if node.is_shared or op in outputs:
            continue
        if op.parent is not outputs[0].parent:
            return Decline(f"the intermediate {op.name} is in another block")
        for user in _readers(op):
            if user not in inside:
                fate = "is fetched" if isinstance(user.definition, Output) else "has another user"
                place = f"{user.name} at {describe(user.location)}"
                return Decline(f"the intermediate {op.name} {fate}: {place}")
    return None


def _is_list(op: Op) -> bool:
    return len(op.results) == 1 and isinstance(op.results[0].type, VectorType)


def _readers(op: Op) -> Iterator[Op]:
    """A list is read by the ops that take it."""
    for user in (user for result in op.results for user in users(result)):
        yield from _readers(user) if _is_list(user) else [user]


def _insertion_point(inside: set[Op], outputs: Sequence[Op]) -> Op | Decline:
    """As far down as the users of the outputs allow."""
    anchor, block = outputs[0], outputs[0].parent
    if len(outputs) == 1:
        return anchor
    if any(output.parent is not block for output in outputs):
        return Decline("its outputs are in different blocks")
    for output in outputs[1:]:
        anchor = output if comes_before(anchor, output) else anchor
    for user in (user for op in outputs for x in op.results for user in users(x)):
        holder = next(op for op in (user, *ancestors(user)) if op.parent is block)
        if user not in inside and comes_before(holder, anchor):
            anchor = holder
    return anchor


def _too_early(built: list[Op], given: Any, anchor: Op, outputs: Sequence[Op]) -> Decline | None:
    """Whether the replacement, which stands ahead of `anchor`, reads what is not there yet."""
    sources = [producer(x) for op in built for x in op.operands]
    if len(outputs) == 1:
        if anchor in sources:
            hint = "build it from the inputs of the match"
            raise Error("its replacement reads the value that it replaces", hint=hint)
        return None
    for source in (*sources, *(x.op for x in unpack(given))):
        is_below = source and source.parent is anchor.parent and not comes_before(source, anchor)
        if source and (is_below or source in outputs):
            return Decline(f"an output is needed before the input from {source.name} exists")
    return None


def _misfit(given: Any, outputs: Sequence[Op]) -> Decline | None:
    if given is None or isinstance(given, Decline):
        return given or Decline("its function returned None")
    if not all(isinstance(x, Value) for x in unpack(given)):
        raise Error(f"it returned {given!r}", hint="return values of the program, or None")
    types = [x.type for x in unpack(given)]
    expected = [kind for output in outputs for kind in output.result_types]
    return (
        None if types == expected else Decline(f"its replacement has types {types}, not {expected}")
    )


def _erase_unused(matched: Iterable[Op], outputs: Sequence[Op]) -> None:
    """Take out the intermediates, and the lists that held them, that nothing needs any more."""
    pending = list(matched)
    inner = set(pending).difference(outputs)
    while pending:
        op = pending.pop()
        if op.parent is not None and (op in inner or _is_list(op)):
            is_needed = op.definition.has_effect or op.definition.can_raise(op)
            if is_needed or any(result.first_use for result in op.results):
                continue
            erase(op)
        elif op not in outputs:
            continue
        pending += (
            source
            for x in op.operands
            if (source := producer(x)) and source.parent and source not in outputs
        )


def rewrite(*outputs: Term) -> Callable[[Callable[..., Any]], Pattern]:
    """Decorate the function that builds the replacement for the results of `outputs`.

    Its parameters pick, by name, what the terms have matched, and `root` the first output's op.
    It returns the new values, or None or a `Decline` to leave the match alone.
    """
    return lambda function: Pattern(outputs, function)
