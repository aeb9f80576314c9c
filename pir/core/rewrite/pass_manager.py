"""Running a pipeline of passes, which reports what each did and undoes all if one fails."""

from __future__ import annotations

import inspect
import time
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral
from typing import Any, NamedTuple, TextIO

from pir.core.building.snapshot import restored_on_failure
from pir.core.diagnostics.errors import Error, account_of
from pir.core.diagnostics.tracebacks import public
from pir.core.operation import count_ops
from pir.core.program import Program, as_program
from pir.core.rewrite.passes import Observer, Pass, as_function, compiling, pass_named
from pir.core.rewrite.pattern import Pattern
from pir.core.rewrite.pipeline_parser import read_option, read_pipeline
from pir.core.support.rich_display import Displayed


class Step(NamedTuple):
    """A pass with its options."""

    name: str
    function: Pass
    options: Mapping[str, Any]


def _step(which: str | Pass | Pattern, options: Mapping[str, Any]) -> Step:
    function = pass_named(which) if isinstance(which, str) else as_function(which)
    name = which if isinstance(which, str) else getattr(function, "__name__", repr(function))
    known = _options_of(function)
    is_open = any(option.kind is option.VAR_KEYWORD for option in known.values())
    if not is_open and (unknown := options.keys() - known.keys()):
        hint = f"it takes {', '.join(known) or 'no options'}"
        raise Error(f"pass {name} has no option {min(unknown)}", hint=hint)
    try:
        inspect.signature(function).bind(None, **options)
    except TypeError as error:
        raise Error(f"pass {name} cannot take a program and these options: {error}") from None
    return Step(name, function, options)


def _options_of(function: Pass) -> dict[str, inspect.Parameter]:
    return dict(list(inspect.signature(function).parameters.items())[1:])


def _steps_of(item: Any) -> Iterator[Step]:
    match item:
        case str():
            for name, given in read_pipeline(item):
                defaults = {k: x.default for k, x in _options_of(pass_named(name)).items()}
                options = {k: read_option(name, k, x, defaults.get(k)) for k, x in given.items()}
                yield _step(name, options)
        case (which, Mapping() as options):
            yield _step(which, options)
        case PassManager():
            yield from item.steps
        case list() | tuple() | Iterator():
            for part in item:
                yield from _steps_of(part)
        case _ if callable(as_function(item)):
            yield _step(item, {})
        case _:
            hint = "give a name, a function, a pattern, or one of those paired with its options"
            raise Error(f"{item!r} is not a pass", hint=hint)


class PassRun(NamedTuple):
    """`changes` is the count that the pass returned, if it returned one."""

    name: str
    changes: int | None
    ops_before: int
    ops_after: int
    seconds: float


class PassReport(list[PassRun], Displayed):
    """A row for each pass that ran. It prints as a table."""

    def __str__(self) -> str:
        width = max(len(name) for name in ("pass", *(run.name for run in self)))
        lines = [f"{'pass':{width}}  changes  ops before  ops after        ms"]
        for name, changes, before, after, seconds in self:
            count = "-" if changes is None else changes
            lines.append(f"{name:{width}} {count:>8} {before:11} {after:10} {seconds * 1e3:9.2f}")
        return "\n".join(lines)

    __repr__ = __str__


class PassManager:
    """Runs passes in order, on a program in place.

    `pipeline` is text such as `"cse,inplace{skip=h}"`, or a list of such texts, functions,
    patterns, managers and `(pass, options)` pairs. The result is verified at the end, or with
    `verify_each` after every pass. `print_each` is True or a file, and `after_each(name, program)`
    sees every stage.
    """

    @public
    def __init__(
        self,
        pipeline: str | Pass | Pattern | Iterable[Any] = "",
        *,
        verify_each: bool = False,
        print_each: bool | TextIO = False,
        after_each: Observer | None = None,
    ) -> None:
        self.steps: list[Step] = list(_steps_of(pipeline))
        self.verify_each, self.print_each, self.after_each = verify_each, print_each, after_each

    def __repr__(self) -> str:
        return f"<PassManager {','.join(each.name for each in self.steps)}>"

    @public
    def run(self, program: Program) -> PassReport:
        """If a pass fails, the error names it and `program` is left as it was."""
        report = PassReport()
        with compiling():
            as_program(program).verify()
            count = count_ops(program.block)
            with restored_on_failure(program):
                for position, current in enumerate(self.steps):
                    changes, seconds = self._run(position, program)
                    before, count = count, count_ops(program.block)
                    report.append(PassRun(current.name, changes, before, count, seconds))
                    if self.print_each:
                        file = None if self.print_each is True else self.print_each
                        print(f"// after {current.name}\n{program!r}", file=file)
                    if self.after_each:
                        self.after_each(current.name, program)
        return report

    def _run(self, position: int, program: Program) -> tuple[int | None, float]:
        name, function, options = self.steps[position]
        problem, advice = f"pass {name} failed", []
        try:
            start = time.perf_counter()
            changes = _changes(function(program, **options))
            seconds = time.perf_counter() - start
            if self.verify_each or position == len(self.steps) - 1:
                problem = f"the program is invalid after pass {name}"
                if position and not self.verify_each:
                    advice = ["verify_each=True finds the pass that broke it"]
                program.verify()
        except Exception as cause:
            earlier = ", ".join(before.name for before in self.steps[:position])
            raise Error(
                problem,
                account_of(cause),
                *([f"it ran after {earlier}"] if earlier else []),
                *advice,
                "the program is as it was before the pipeline",
            ) from cause
        return changes, seconds


def _changes(returned: Any) -> int | None:
    if isinstance(returned, PassReport):
        return sum(run.changes or 0 for run in returned)
    if not isinstance(returned, Integral | None):
        hint = "change the program in place, and return a count or None"
        raise Error(f"it returned a {type(returned).__name__}", hint=hint)
    return None if returned is None else int(returned)
