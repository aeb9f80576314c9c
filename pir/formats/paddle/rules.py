"""The registry of Paddle's ops that pir reads, and the check of a model against it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

from pir.formats.paddle.document import Block, Node, UnsupportedType

Function = TypeVar("Function", bound=Callable[..., Any])

#: The ops that `translation.py` handles itself.
STRUCTURAL = (
    "builtin.combine",
    "builtin.parameter",
    "builtin.shadow_output",
    "builtin.split",
    "cf.yield",
    "pd_op.create_array",
    "pd_op.fetch",
    "pd_op.if",
    "pd_op.while",
)


@dataclass
class Rule:
    """`build(*operands, **attrs)` makes the op's first results. A list is a Python list."""

    build: Callable[..., Any]
    #: How many results it makes. The others, such as the mask of a dropout, must not be used.
    result_count: int
    #: The attributes that do not affect those results.
    ignoring: Collection[str]
    #: The only values that these attributes may have.
    only: Mapping[str, Collection[Any]]
    #: The operand that the op overwrites with its result.
    writes: int | None = None
    #: Whether Paddle may declare the operand's dtype for a result that has another.
    misdeclared: bool = False

    @cached_property
    def attributes(self) -> set[str]:
        """The keyword-only parameters of `build`, and of its decorator if it has one."""
        signatures = (inspect.signature(self.build, follow_wrapped=x) for x in (True, False))
        return {
            p.name for s in signatures for p in s.parameters.values() if p.kind is p.KEYWORD_ONLY
        }


RULES: dict[str, Rule] = {}


def rule(
    *names: str,
    result_count: int = 1,
    ignoring: str = "",
    writes: int | None = None,
    misdeclared: bool = False,
    **only: Any,
) -> Callable[[Function], Function]:
    """Decorate the translation of these ops, by default of the op with the function's name."""

    def register(build: Function) -> Function:
        for name in names or [build.__name__]:
            RULES[f"pd_op.{name}"] = Rule(
                build, result_count, ignoring.split(), only, writes, misdeclared
            )
        return build

    return register


def add_rules(table: Mapping[str, Callable[..., Any]]) -> None:
    """Register the ops whose translation is one expression."""
    for name, build in table.items():
        rule(name)(build)


def rule_for(name: str) -> Rule | None:
    """An op whose name ends in `_` is the plain op, writing to its first operand."""
    if name not in RULES and (plain := RULES.get(name.removesuffix("_"))):
        return replace(plain, writes=0)
    return RULES.get(name)


def unsupported(block: Block) -> list[str]:
    """A line for each op, attribute value and type in the model that pir cannot translate."""
    used = {operand for node in block.walk() for operand in node.operands}
    return sorted({problem for node in block.walk() for problem in _problems(node, used)})


def _problems(node: Node, used: set[int]) -> Iterator[str]:
    for described in (*node.results.values(), *node.attrs.values()):
        if isinstance(described, UnsupportedType):
            yield f"the type {described.name}"
    if node.name in STRUCTURAL:
        return
    found = rule_for(node.name)
    if found is None:
        yield f"the op {node.name}"
        return
    for name, value in node.attrs.items():
        is_known = name in found.attributes or name in found.ignoring
        if not (value in found.only[name] if name in found.only else is_known):
            yield f"{node.name} with {name} = {value!r:.60}"
    for position, result in enumerate(node.results):
        if position >= found.result_count and result in used:
            yield f"result {position} of {node.name}"


def supported_ops() -> list[str]:
    return sorted([*STRUCTURAL, *RULES])
