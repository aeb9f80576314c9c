"""Builds a program from Paddle's records, inferring types afresh: declared ones can be untrue."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import LocationAttr

from pir.core.building.builder import Builder, fresh_state, state
from pir.core.building.transactions import prune
from pir.core.building.value import Value
from pir.core.diagnostics.errors import Error
from pir.core.diagnostics.location import describe, file_location
from pir.core.ir.types import FLOAT32, Array, DType, TensorType
from pir.core.operation import add_results, erase
from pir.core.program import Program
from pir.dialects import builtin, cf, pd_op
from pir.dialects.pd_op.support.promotion import convert
from pir.formats.paddle.checks import is_check
from pir.formats.paddle.document import ABSENT, MALFORMED, Block, Node, explained
from pir.formats.paddle.joins import as_condition, fitted, type_of_either
from pir.formats.paddle.list_rules import empty_list
from pir.formats.paddle.loops import translate_loop
from pir.formats.paddle.rules import rule_for
from pir.formats.paddle.variables import Variables


def translate(block: Block, weights: Mapping[str, Array], path: Path) -> Program:
    program = Program()
    with fresh_state(), Builder(program.block):
        translation = Translation(block, weights, path)
        translation.nodes(block.nodes)
        translation.finish()
        _tidy(program)
    program.verify()
    return program


def _tidy(program: Program) -> None:
    """Drop the constants and the shape arithmetic that became attributes."""
    ops = list(program.walk())
    prune(ops, [op.results[0] for op in ops if is_check(op)])
    for op in list(program.walk()):
        if op.definition is cf.stack_size and not op.results[0].first_use:
            erase(op)


class Translation:
    def __init__(self, block: Block, weights: Mapping[str, Array], path: Path) -> None:
        self.variables, self.weights, self.path = Variables(block), weights, path
        self.is_read = self.variables.is_read
        #: What each variable holds here: a value, a Python list of them, a `Tail` or None.
        self.values: ChainMap[int, Any] = ChainMap({ABSENT: None})
        #: Where each loop variable settled before, lest nested loops take 2**depth rounds.
        self.carried: dict[tuple[Node, int], TensorType] = {}
        self.parameters: dict[int, tuple[str, Value]] = {}
        self.outputs: dict[str, list[tuple[int, Node, str, Value]]] = {"fetch": [], "shadow": []}
        self.structural: dict[str, Callable[..., Any]] = {
            "builtin.combine": lambda node, *items: [list(items)],
            "builtin.split": lambda node, items: list(items),
            "builtin.parameter": self.parameter,
            "builtin.shadow_output": self.output,
            "pd_op.fetch": self.output,
            "pd_op.create_array": self.create_array,
            "pd_op.while": partial(translate_loop, self),
            "pd_op.if": self.branch,
        }

    def location(self, node: Node) -> LocationAttr:
        return file_location(f"{self.path}:op", node.number)

    def read(self, ids: Iterable[int]) -> list[Any]:
        try:
            return [self.values[self.variables.of(x)] for x in ids]
        except KeyError as error:
            raise Error(f"value {error} is not defined above") from None

    def nodes(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            state.origin = self.location(node)
            try:
                build: Callable[..., Any] = self.structural.get(node.name, self.ordinary)
                results = build(node, *self.read(node.operands))
            except (*MALFORMED, Error) as cause:
                raise self.blamed(cause, node) from None
            self.values.update(zip(map(self.variables.of, node.results), results))

    def blamed(self, cause: Exception, node: Node) -> Error:
        malformed = f"its operands or attributes are malformed: {explained(cause)}"
        error = cause if isinstance(cause, Error) else Error(malformed)
        if not error.where.startswith(f"{self.path}:op:"):  # by an op in one of its regions
            error.where = describe(self.location(node))
            error.op_name = node.name
        return error

    def ordinary(self, node: Node, *operands: Any) -> Sequence[Any]:
        found = rule_for(node.name)
        if found is None:
            raise Error("it cannot stand here")
        attrs = {name: value for name, value in node.attrs.items() if name in found.attributes}
        built = found.build(*operands, **attrs)
        results = built if found.gives > 1 else [built]
        if found.misdeclared:
            return results
        # Paddle infers types from declared ones, so a wrong dtype spreads to the ops that follow.
        wrong = set[DType]().union(*map(self.variables.misdeclared, node.operands, operands))
        return [
            convert(x, kind.dtype)
            if isinstance(x, Value) and kind and kind.dtype not in wrong
            else x
            for x, kind in zip(results, node.results.values())
        ]

    def parameter(self, node: Node) -> Sequence[Value | None]:
        """One that is not stored is the random state of an RNN, which inference does not read."""
        name = node.attrs["name"]
        if name not in self.weights:
            return [None]
        x = builtin.parameter(name, self.weights[name])
        self.parameters[min(node.results)] = name, x
        return [x]

    def output(self, node: Node, x: Value) -> Sequence[Value]:
        kind, key = ("fetch", "name") if node.name == "pd_op.fetch" else ("shadow", "output_name")
        if not isinstance(x, Value):
            raise Error("an output must be one tensor")
        self.outputs[kind].append((int(node.attrs.get("col", 0)), node, str(node.attrs[key]), x))
        return [x]

    def finish(self) -> None:
        outputs = self.outputs["fetch"] or self.outputs["shadow"]
        names: set[str] = set()
        for column, node, name, x in sorted(outputs, key=lambda output: output[0]):
            state.origin = self.location(node)
            # An output that is an input, or that is given twice, bears that one's name.
            name = f"{name}_{column}" if name in names else name
            names.add(name)
            try:
                pd_op.fetch(x, name)
            except Error as error:
                raise self.blamed(error, node) from None
        for variable, (name, start) in self.parameters.items():
            if (end := self.values[variable]) is not start:
                builtin.set_parameter(end, name)

    def create_array(self, node: Node) -> Sequence[Value]:
        return [empty_list(self.variables.item_type(min(node.results)) or TensorType((), FLOAT32))]

    def region(
        self, block: Block, bound: Iterable[tuple[int, Any]], written: Sequence[int]
    ) -> tuple[list[Any], list[Value]]:
        """Build a region. Gives what it yields, and what it leaves in the `written` variables."""
        *nodes, last = block.nodes
        if last.name != "cf.yield":
            raise Error("a region does not end in cf.yield")
        self.values, origin = self.values.new_child(dict(bound)), state.origin
        try:
            self.nodes(nodes)
            return self.read(last.operands), self.read(written)
        finally:
            self.values, state.origin = self.values.parents, origin

    def written_by(self, node: Node) -> list[int]:
        return [x for x in self.variables.written_in(node) if x in self.values]

    def branch(self, node: Node, cond: Value) -> Sequence[Value | None]:
        written = self.written_by(node)
        kept = [k for k, x in enumerate(node.results) if self.is_read(x)]
        branch, sides = pd_op.if_(as_condition(cond)), []
        for block, new in zip(node.blocks, branch.op.blocks, strict=True):
            with Builder(new):
                yielded, left = self.region(block, (), written)
            sides.append([*(yielded[k] for k in kept), *left])
        types = [type_of_either(x, y) for x, y in zip(*sides)]
        add_results(branch.op, types)
        for new, side in zip(branch.op.blocks, sides):
            with Builder(new):
                cf.yield_(list(map(fitted, side, types)))
        self.values.update(zip(written, branch.results[len(kept) :]))
        results = dict(zip(kept, branch.results))
        return [results.get(k) for k in range(len(node.results))]
