"""A pattern: a subgraph, the rules under which it may be taken out, and its replacement."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, cast

from xdsl.dialects.builtin import ModuleOp

from pir.core.boundary import Output
from pir.core.builder import Builder, derived_from, discard, fresh_state, transaction
from pir.core.definition import unpack
from pir.core.errors import Error
from pir.core.location import describe
from pir.core.operation import Op, ancestors, comes_before, erase, producer, replace, users
from pir.core.program import Program
from pir.core.terms import Bindings, Misses, Node, Term
from pir.core.types import VectorType
from pir.core.value import Value


class Decline(NamedTuple):
    """What a rewrite returns instead of None, to say why it leaves a match alone."""

    reason: str


class Pattern:
    """Made by `@rewrite`. It is tried at the op that computes its first output, the root."""

    def __init__(self, outputs: Sequence[Term], function: Callable[..., Any]) -> None:
        if not outputs or not all(isinstance(output, Node) for output in outputs):
            raise Error("a pattern's outputs must be ops", hint="write @rewrite(op.exp(X))")
        self.outputs = cast(Sequence[Node], outputs)
        self.name, self.__doc__ = function.__name__, function.__doc__
        self._function = function
        self._parameters = tuple(inspect.signature(function).parameters)
        parts = {part for output in outputs for part in output.parts()}
        self.size = sum(isinstance(part, Node) for part in parts)
        names = {part.name for part in parts if part.name}
        if unknown := set(self._parameters) - names - {"root"}:
            hint = f"the pattern names {', '.join(sorted(names)) or 'nothing'}; `root` is its op"
            raise Error(f"{self.name} takes {min(unknown)}, which nothing binds", hint=hint)

    def __repr__(self) -> str:
        return f"<pattern {self.name}>"

    def apply(self, root: Op, misses: Misses) -> list[Op] | None:
        """Replace the first match at `root` that is allowed, and return the ops built for it."""
        try:
            ways = self.outputs[0].match_op(root, {}, misses)
            for output in self.outputs[1:]:
                ways = [more for way in ways for more in self._extend(output, way, root, misses)]
            for found in ways:
                outcome = self._replace(found)
                if not isinstance(outcome, Decline):
                    return outcome
                misses.note({**found, "": None}, outcome.reason.__str__)
        except Exception as cause:
            detail = str(cause) if isinstance(cause, Error) else f"{type(cause).__name__}: {cause}"
            raise Error(f"pattern {self.name} failed", detail).at(root) from cause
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
        if not self.outputs[0].accepts(twin.definition):
            return f"{self.name} does not match {where}: its root is {self.outputs[0]}"
        with fresh_state():
            if self.apply(twin, misses) is not None:
                return f"{self.name} matches {where}"
        return f"{self.name} does not match {where}: {misses.reason()}"

    def _extend(self, output: Node, found: Bindings, root: Op, misses: Misses) -> list[Bindings]:
        """A further output lies a few ops downstream of something that has matched."""
        if output in found:
            return [found]
        matched = [op for key, op in found.items() if isinstance(key, Node)]
        values = [x for op in matched for x in (*op.inputs, *op.results)]
        near: dict[Op, None] = {}
        for _ in range(sum(isinstance(part, Node) for part in set(output.parts()))):
            reached = [user for x in values for user in users(x) if user.parent is root.parent]
            values = [x for op in dict.fromkeys(reached) if op not in near for x in op.results]
            near.update(dict.fromkeys(reached))
        fitting = [op for op in near if op not in matched and output.accepts(op.definition)]
        if not fitting:
            return misses.note(found, lambda: f"nothing in its block is the output {output}")
        return [more for op in fitting for more in output.match_op(op, found, misses)]

    def _replace(self, found: Bindings) -> list[Op] | Decline:
        outputs: list[Op] = [found[output] for output in self.outputs]
        nodes = {key: op for key, op in found.items() if isinstance(key, Node)}
        anchor = _objection(nodes, outputs) or _insertion_point(set(nodes.values()), outputs)
        if isinstance(anchor, Decline):
            return anchor
        arguments = (found.get(x, outputs[0] if x == "root" else None) for x in self._parameters)
        with Builder.before(anchor), derived_from(outputs[0]), transaction() as built:
            given = self._function(*arguments)
        if objection := _misfit(given, outputs):
            discard(built)
            return objection
        values = iter(unpack(given))
        for output in outputs:
            replace(output, [next(values).ssa for _ in output.results])
        _erase_unused(nodes.values(), outputs)
        return built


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
    return any(isinstance(kind, VectorType) for kind in op.result_types)


def _readers(op: Op) -> Iterator[Op]:
    """A list is read by the ops that take it."""
    for user in (user for result in op.results for user in users(result)):
        yield from _readers(user) if _is_list(user) else [user]


def _insertion_point(inside: set[Op], outputs: Sequence[Op]) -> Op | Decline:
    """Below all the inputs, and above all the users of the outputs."""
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
    for source in {producer(x) for op in inside for x in op.inputs} - inside:
        if source and source.parent is block and not comes_before(source, anchor):
            return Decline(f"an output is needed before the input from {source.name} exists")
    return anchor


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
