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
from pir.core.operation import erase
from pir.core.program import Program
from pir.dialects import builtin, cf, pd_op
from pir.dialects.pd_op.support.promotion import convert
from pir.formats.paddle.checks import is_check
from pir.formats.paddle.control_flow import translate_if, translate_loop
from pir.formats.paddle.document import ABSENT, MALFORMED, Block, Node, explained
from pir.formats.paddle.list_rules import empty_list
from pir.formats.paddle.rules import rule_for
from pir.formats.paddle.variables import Variables


def translate(block: Block, weights: Mapping[str, Array], path: Path) -> Program:
    program = Program()
    with fresh_state(), Builder(program.block):
        translation = Translation(block, weights, path)
        translation.nodes(block.nodes)
        translation.finish()
        _remove_dead_ops(program)
    program.verify()
    return program


def _remove_dead_ops(program: Program) -> None:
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
        #: Each loop variable's type at the last fixpoint, so nested loops avoid 2**depth rounds.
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
            "pd_op.if": partial(translate_if, self),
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
                raise self.located(cause, node) from None
            self.values.update(zip(map(self.variables.of, node.results), results))

    def located(self, cause: Exception, node: Node) -> Error:
        malformed = f"its operands or attributes are malformed: {explained(cause)}"
        error = cause if isinstance(cause, Error) else Error(malformed)
        if not error.where.startswith(f"{self.path}:op:"):  # by an op in one of its regions
            error.where = describe(self.location(node))
            error.op_name = node.name
        return error

    def ordinary(self, node: Node, *operands: Any) -> Sequence[Any]:
        found = rule_for(node.name)
        if found is None:
            raise Error("this op is not allowed here")
        attrs = {name: value for name, value in node.attrs.items() if name in found.attributes}
        built = found.build(*operands, **attrs)
        results = built if found.result_count > 1 else [built]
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
        """A parameter without weights is the random state of an RNN, unused in inference."""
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
            # Paddle repeats a name if an output is an input, or is returned twice.
            name = f"{name}_{column}" if name in names else name
            names.add(name)
            try:
                pd_op.fetch(x, name)
            except Error as error:
                raise self.located(error, node) from None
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
