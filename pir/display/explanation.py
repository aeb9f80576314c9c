"""`pir.explain`: every stage between a function and its machine code."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import count
from typing import Any

from pir.core.diagnostics.errors import Error
from pir.core.diagnostics.tracebacks import public
from pir.core.ir.xdsl_adapter import set_name
from pir.core.operation import Op, count_ops, defined_by
from pir.core.program import Program
from pir.core.support.rich_display import Displayed, html_of
from pir.core.text.printer import printed_names
from pir.dialects import pd_kernel
from pir.display.differences import hunks, marked_lines
from pir.display.inspected_program import Subject
from pir.display.listing import Line, lines_of, place_of, shortened
from pir.display.markup import Html, difference, element, folded, joined, listing, page, plain_code
from pir.display.tables import Table
from pir.frontend.jit import Jitted
from pir.interpreter.cuda.generated_kernel import to_ptx
from pir.lowering.cuda.kernel_codegen import generate
from pir.lowering.places import Place

_DIRECTIVE = r"(?m)^(\t\..*|\.LCPI.*|)\n"  # assembler directives, and the constant pools


class Stage(Displayed):
    """The program after one pass: its `text`, and the `diff` from the stage before."""

    def __init__(self, name: str, lines: Sequence[Line], previous: Stage | None) -> None:
        self.name, self.lines, self.previous = name, lines, previous
        self.op_count = sum(line.is_op for line in lines)

    @cached_property
    def marked(self) -> list[tuple[str, Line]]:
        return marked_lines(self.previous.lines if self.previous else [], self.lines)

    @property
    def text(self) -> str:
        return "\n".join(line.text for line in self.lines)

    @property
    def diff(self) -> str:
        return self._diff(None)

    def _diff(self, limit: int | None) -> str:
        return "\n".join(mark + line.text for mark, line in hunks(self.marked, limit))

    @property
    def changes(self) -> str:
        counts = Counter(mark for mark, _ in self.marked) if self.previous else Counter()
        return " ".join(f"{mark}{counts[mark]:,}" for mark in "+-" if counts[mark])

    def details(self, limit: int | None = None) -> str:
        whole = (line.text for line in shortened(self.lines, limit))
        body = self._diff(limit) if self.previous else "\n".join(whole)
        return f"// {self.name}: {self._summary}\n{body}".rstrip()

    @property
    def _summary(self) -> str:
        if self.previous and not self.changes:
            return "no change"
        return f"{self.op_count:,} ops" + (f", {self.changes} lines" if self.changes else "")

    def section(self, limit: int | None, is_open: bool = False) -> Html:
        head = _heading(self.name, self._summary)
        if self.previous is None:
            return folded(head, listing(shortened(self.lines, limit)), is_open=is_open)
        if not self.changes:
            return element("div", "unchanged", head)
        return folded(head, difference(hunks(self.marked, limit)), is_open=is_open)

    def __repr__(self) -> str:
        return f"<stage {self.name}: {self._summary}>"


class NativeRegion:
    """The `llvm` of one `pd_kernel.jit_kernel`, and the instructions of its `assembly` or PTX."""

    def __init__(self, op: Op) -> None:
        self.op = op
        self.summary = f"{count_ops(op.blocks[0]):,} ops from {place_of(op.location)}"

    @cached_property
    def _generated(self) -> str:
        from pir.interpreter.native.kernel import NativeKernel  # LLVM is slow to import

        return NativeKernel(self.op).code.llvm

    @cached_property
    def llvm(self) -> str:
        from pir.interpreter.native.target import host

        if pd_kernel.is_device_kernel(self.op):
            return generate(self.op.blocks[0]).llvm
        return str(host().optimised(self._generated))

    @cached_property
    def assembly(self) -> str:
        from pir.interpreter.native.target import host

        if pd_kernel.is_device_kernel(self.op):
            return to_ptx(self.llvm)
        return re.sub(_DIRECTIVE, "", host().assembly(self._generated))

    def __repr__(self) -> str:
        return f"<native region of {self.summary}, with .llvm and .assembly>"


class Explanation(Displayed):
    """Has `stages`, the `kernels` that run, and their native `regions`. Index it for a stage."""

    def __init__(self, stages: list[Stage], kernels: Program, trace_cause: str | None) -> None:
        self.stages, self.kernels = stages, kernels
        #: For a function under `jit` that has been traced more than once, why it last was.
        self.trace_cause = trace_cause
        native = (op for op in kernels.walk() if op.definition is pd_kernel.jit_kernel)
        self.regions = list(map(NativeRegion, native))

    @public
    def __getitem__(self, key: int | str) -> Stage:
        """By position, or the first stage of that name."""
        if not isinstance(key, str):
            return self.stages[key]
        names = self._ipython_key_completions_()
        if key not in names:
            raise Error(f"there is no stage {key}", hint=f"use one of {', '.join(names)}")
        return self.stages[names.index(key)]

    def __len__(self) -> int:
        return len(self.stages)

    def __contains__(self, name: object) -> bool:
        return name in self._ipython_key_completions_()

    def _ipython_key_completions_(self) -> list[str]:
        return [stage.name for stage in self.stages]

    @property
    def notes(self) -> list[str]:
        return [f"traced again because {self.trace_cause}"] if self.trace_cause else []

    def details(self, limit: int | None = None) -> str:
        parts = [f"// {note}" for note in self.notes] + [x.details(limit) for x in self.stages]
        for number, region in enumerate(self.regions):
            lines = _truncated(region.llvm, limit, f"; see .regions[{number}].llvm")
            parts.append("\n".join([f"// native region {number}: {region.summary}", *lines]))
        return "\n\n".join(parts)

    __str__ = details

    def __repr__(self) -> str:
        rows = [(stage.name, stage.op_count, stage.changes) for stage in self.stages]
        regions = (f"native region {k}: {region.summary}" for k, region in enumerate(self.regions))
        return "\n".join(
            [Table("", ("stage", ">ops", "lines"), rows).text(), *regions, *self.notes]
        )


def _heading(name: str, summary: str) -> Html:
    return joined([element("span", "stage", name), " ", element("span", "note", summary)])


def _truncated(text: str, limit: int | None, advice: str) -> list[str]:
    lines = text.splitlines()
    rest = len(lines) - len(lines[:limit])
    return lines[:limit] + [f"{advice} for {rest:,} more lines"] * bool(rest)


@html_of.register
def _stage(stage: Stage, limit: int | None) -> Html:
    return page(stage.section(limit, is_open=True))


@html_of.register
def _explanation(explanation: Explanation, limit: int | None) -> Html:
    each = limit and limit // 2
    sections = [element("div", "note", note) for note in explanation.notes]
    sections += [stage.section(each) for stage in explanation.stages]
    sections.append(Stage("kernel program", explanation[-1].lines, None).section(each))
    shown = explanation.regions[: limit and max(limit // 100, 1)]
    for number, region in enumerate(shown):
        for field, title, language, comment in _FORMS:
            lines = _truncated(
                getattr(region, field), each, f"{comment} see .regions[{number}].{field}"
            )
            head = _heading(f"native region {number}: {title}", region.summary)
            sections.append(folded(head, plain_code(lines, language)))
    rest = len(explanation.regions) - len(shown)
    return page(*sections, element("div", "note", f"and {rest:,} more in .regions" * bool(rest)))


_FORMS = ("llvm", "LLVM IR", "llvm", ";"), ("assembly", "assembly", "gas", "#")


def explain(
    subject: Any,
    /,
    *args: Any,
    native: bool | None = None,
    place: Place | None = None,
    **kwargs: Any,
) -> Explanation:
    """What the compiler makes of `function(*args)`, or of `(program, feed)`, pass by pass.

    Nothing is run. A program needs its feed only to fix dynamic sizes.
    """
    found = Subject.of(subject, args, kwargs, native, place)
    program, stages = found.program.clone(), list[Stage]()
    names = printed_names(program.block)
    for value, name in names.items():
        set_name(value, name[1:])
    taken, numbers = set(names.values()), count()

    def record(name: str, program: Program) -> None:
        """Values keep their names from stage to stage, so that a diff shows only what changed."""
        for op in program.walk():
            for value in defined_by(op):
                unused = (str(k) for k in numbers if f"%{k}" not in taken)
                set_name(value, value.name_hint or next(unused))
        stages.append(Stage(name, lines_of(program), stages[-1] if stages else None))

    record("program", program)
    cause = subject.trace_cause if isinstance(subject, Jitted) and subject.trace_count > 1 else None
    return Explanation(stages, found.lowered(program, record), cause)
