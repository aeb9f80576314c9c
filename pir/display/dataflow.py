"""`pir.graph`: a program's dataflow, laid out by Graphviz."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, cast

from xdsl.ir import Block, SSAValue

from pir.core.definition import OpDef
from pir.core.definition.inputs_outputs import Boundary
from pir.core.diagnostics.errors import Error
from pir.core.diagnostics.tracebacks import public
from pir.core.ir.interfaces import IfLike, LoopLike, RegionBranch
from pir.core.ir.traits import Trait
from pir.core.ir.types import TensorType
from pir.core.operation import Op, defining_op, ops_of, parent_of, producer, terminator, walk
from pir.core.program import Program
from pir.core.support.rich_display import Displayed, html_of
from pir.dialects import builtin, cf, pd_kernel, pd_op
from pir.display.inspected_program import Subject
from pir.display.listing import clipped, code_at, is_backward, place_of, printable
from pir.display.markup import Html, element, page
from pir.formats.disk import file_error, replacing

_MAX_SINGLE_OPS = 100
_MAX_NODES, _MAX_EDGES = 600, 1500  # past these, layout takes minutes

# A node has its own fill and lines are mid-tones, so the picture suits light and dark pages alike.
_FORWARD = {"color": "#4c8fe0", "fillcolor": "#dcebff"}
_BACKWARD = {"color": "#e07b1f", "fillcolor": "#ffe6cc"}
_STACK = {"color": "#a866e0", "fillcolor": "#efdfff"}
_BOUNDARY = {"color": "#2f9e64", "fillcolor": "#d9f5e3"}
_FONT = {"fontname": "Helvetica,Arial,sans-serif", "fontsize": "11"}


def _text(*lines: str) -> Any:
    """Escapes what Graphviz would interpret: backslashes, `&name;` and angle brackets."""
    import graphviz

    plain = (graphviz.escape(printable(line)).replace("&", "&amp;") for line in lines if line)
    return graphviz.nohtml("\\n".join(plain))


def _semantics(op: Op) -> OpDef:
    return op.definition.semantics(op)


def _number_in(value: SSAValue) -> str | None:
    """A splat constant has no node: its number appears in the labels of its users."""
    op = producer(value)
    return f"{op.attrs['value']:.4g}" if op and _semantics(op) is pd_op.full else None


def _is_drawn(op: Op) -> bool:
    return _semantics(op) not in (pd_op.full, cf.stack_create, builtin.combine)


def _backward_ops(program: Program) -> set[Op]:
    """A loop or branch that pops a stack counts as backward, also if it was built by hand."""
    ops = list(program.walk())
    popping = (parent_of(op.parent) for op in ops if op.definition is cf.tuple_pop)
    roots = {*filter(is_backward, ops), *filter(None, popping)}
    return set(walk([op for op in roots if op.definition is not pd_kernel.jit_kernel]))


def _computes(op: Op) -> bool:
    return not isinstance(op.definition, cf.StackOp)


def _name(op: Op) -> str:
    return _semantics(op).name.removeprefix("pd_op.").removeprefix("cf.")


def _label(ops: Sequence[Op]) -> Any:
    if len(ops) > 1:
        lines = list(dict.fromkeys(code_at(op.location) for op in ops))
        if not any(lines):
            lines = [", ".join(name for name, _ in Counter(map(_name, ops)).most_common(3))]
        lines = lines if len(lines) <= 5 else [*lines[:3], "...", lines[-1]]
        return _text(*(clipped(line, 40) for line in lines), f"{len(ops)} ops")
    (op,) = ops
    head = _name(op)
    if isinstance(op.definition, Boundary):
        head = f"{head.rpartition('.')[2]} {clipped(op.attrs['name'], 36)}"
    elif op.regions:
        return _text(head, place_of(op.location))
    elif len(op.inputs) <= 3 and any(numbers := list(map(_number_in, op.inputs))):
        head += f"({', '.join(number or '_' for number in numbers)})"
    types = [x for x in op.result_types if isinstance(x, TensorType)]
    return _text(head, clipped(", ".join(str(x)[len("tensor<") : -1] for x in types), 36))


def _groups(block: Block, detail: str) -> Iterator[list[Op]]:
    """The ops of each node. Only adjacent ops share a node, so that no cycle arises."""

    def key(op: Op) -> Hashable:
        moves_tuples = op.definition in (cf.tuple_push, cf.tuple_pop)
        if detail == "op" or op.regions or op.has(Trait.TERMINATOR) or moves_tuples:
            return op
        return is_backward(op), detail == "line" and place_of(op.location)

    drawn = list(filter(_is_drawn, ops_of(block)))
    yield from ([op] for op in drawn if isinstance(op.definition, Boundary))
    inner = (op for op in drawn if not isinstance(op.definition, Boundary))
    yield from (list(ops) for _, ops in groupby(inner, key))


class _Drawing:
    def __init__(self, program: Program, detail: str) -> None:
        import graphviz

        self._detail, self._backward = detail, _backward_ops(program)
        self._nodes: dict[Op, str] = {}
        self.dot = graphviz.Digraph(
            "program",
            graph_attr={"bgcolor": "transparent", "nodesep": "0.2", "ranksep": "0.3", **_FONT},
            node_attr={
                "shape": "box",
                "style": "rounded,filled",
                "height": "0.3",
                "margin": "0.1,0.04",
                **_FONT,
            },
            edge_attr={"color": "#8b949e", "arrowsize": "0.6"},
        )
        self._block(self.dot, program.block)
        self.edges = dict.fromkeys(
            (self._nodes[a], self._nodes[b], kind)
            for op in program.walk()
            for a, b, kind in _edges(op)
        )
        for a, b, kind in self.edges:
            if a != b:
                self.dot.edge(a, b, **_EDGES[kind])
        self.node_count = len(set(self._nodes.values()))

    def _block(self, dot: Any, block: Block) -> None:
        for ops in _groups(block, self._detail):
            if ops[0].regions:
                self._region(dot, ops[0])
            else:
                self._node(dot, ops)

    def _colours(self, op: Op) -> dict[str, str]:
        if isinstance(op.definition, Boundary):
            return _BOUNDARY
        if cf.is_stack_op(op.definition):
            return _STACK
        return _BACKWARD if op in self._backward else _FORWARD

    def _node(self, dot: Any, ops: Sequence[Op]) -> None:
        name, op = f"n{len(self._nodes)}", ops[0]
        self._nodes.update(dict.fromkeys(ops, name))
        # Some versions of Graphviz unescape a tooltip twice, so it gets a backslash's lookalike.
        tooltip = _text(f"{place_of(op.location)} {code_at(op.location)}".replace("\\", "\u29f5"))
        dot.node(name, _label(ops), tooltip=tooltip, **self._colours(max(ops, key=_computes)))

    def _region(self, dot: Any, op: Op) -> None:
        colour = self._colours(op)["color"]
        look = {"style": "rounded,filled", "color": colour, "fillcolor": f"{colour}14"}
        with dot.subgraph(name=f"cluster_{len(self._nodes)}") as box:
            box.attr(label="", labeljust="l", fontcolor=colour, tooltip=" ", **look)
            self._node(box, [op])
            if len(op.blocks) == 1:
                return self._block(box, op.blocks[0])
            for side, block in zip(("then", "else"), op.blocks):
                with box.subgraph(name=f"cluster_{side}_{len(self._nodes)}") as inner:
                    inner.attr(label=side, style="rounded,dashed")
                    self._block(inner, block)


_EDGES = {
    "value": {},
    "back edge": {"style": "dotted", "constraint": "false"},
    "enter": {"style": "dotted"},
    "tape": {"style": "dashed", "color": _STACK["color"], "penwidth": "1.8"},
}


def _edges(op: Op) -> Iterator[tuple[Op, Op, str]]:
    """A region's arguments come from its op, and its results from what it yields."""
    for value in op.inputs if _is_drawn(op) else ():
        source = cast(Op, defining_op(value))
        if source is not producer(value):
            yield source, op, "value"
        elif _is_drawn(source):
            yield from ((x, op, "value") for x in _terminators(source) or [source])
    if op.implements(LoopLike):
        yield from ((end, op, "back edge") for end in _terminators(op))
    elif op.implements(IfLike):
        yield from (
            (op, first, "enter")
            for block in op.blocks
            for first in list(filter(_is_drawn, ops_of(block)))[:1]
        )
    elif op.definition is cf.tuple_push:
        yield from ((op, pop, "tape") for pop in cf.pops(cf.stack_of(op)))


def _terminators(op: Op) -> list[Op]:
    """A region that is still being built has no terminator yet."""
    lasts = (terminator(block) for block in op.blocks if block.last_op)
    return [last for last in lasts if last.has(Trait.TERMINATOR)]


class Graph(Displayed):
    """`dot` is its text for Graphviz. Blue is forward, orange backward, and purple the tape."""

    def __init__(self, program: Program, detail: str) -> None:
        self._drawing = _Drawing(program, detail)
        self.dot: str = self._drawing.dot.source

    def _rendered(self, form: str) -> bytes:
        import graphviz

        nodes, edges = self._drawing.node_count, len(self._drawing.edges)
        if nodes > _MAX_NODES or edges > _MAX_EDGES:
            raise Error(
                f"{nodes:,} nodes and {edges:,} edges are past the limits of a picture, "
                f"{_MAX_NODES} and {_MAX_EDGES:,}",
                hint='pass detail="line" or "block", or use .save("graph.dot")',
            )
        try:
            return bytes(self._drawing.dot.pipe(form, quiet=True))
        except graphviz.ExecutableNotFound:
            raise Error(
                "laying out a graph needs the program `dot` of Graphviz, which is not on the PATH",
                hint="apt install graphviz, brew install graphviz or conda install graphviz; "
                '.save("graph.dot") works without it',
            ) from None
        except graphviz.CalledProcessError as error:
            raise Error("Graphviz failed", error.stderr.decode(errors="replace")) from None

    @public
    def svg(self) -> str:
        text = self._rendered("svg").decode()
        return text[text.index("<svg") :]

    @public
    def save(self, path: str | os.PathLike[str]) -> None:
        """As .dot, .svg, .png or .pdf, by the name."""
        form = Path(path).suffix[1:].lower()
        if form not in ("dot", "gv", "svg", "png", "pdf"):
            raise file_error(path, "a graph is saved as .dot, .svg, .png or .pdf")
        contents = self.dot.encode() if form in ("dot", "gv") else self._rendered(form)
        with replacing(Path(path)) as file:
            file.write(contents)

    def __repr__(self) -> str:
        return (
            f'<graph of {self._drawing.node_count:,} nodes: see .dot, .svg() or .save("graph.svg")>'
        )


@html_of.register
def _html(graph: Graph, limit: int | None) -> Html:
    try:
        return page(element("div", "wide", Html(graph.svg())))
    except Error as error:
        return page(element("div", "title", f"No picture: {error.message}"), error.hint or "")


def graph(subject: Any, /, *args: Any, detail: str | None = None, **kwargs: Any) -> Graph:
    """The dataflow of a program, or of `function(*args)`, with regions as boxes.

    `detail` gives a node to each "op", each "line" of source, or each "block" of straight code.
    By default it is "op" up to 100 ops, and then "block" if there is control flow, or else "line".
    """
    if detail not in (None, "op", "line", "block"):
        raise Error(f'detail must be "op", "line" or "block", not {detail!r}')
    program = Subject.of(subject, args, kwargs).program
    drawn = list(filter(_is_drawn, program.walk()))
    coarse = "block" if any(op.implements(RegionBranch) for op in drawn) else "line"
    return Graph(program, detail or ("op" if len(drawn) <= _MAX_SINGLE_OPS else coarse))
