"""Passes by name, and the manager that runs a pipeline of them."""

from __future__ import annotations

import difflib
import inspect
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TextIO, TypeAlias, TypeVar

from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from pir.core.builder import fresh_state
from pir.core.collector import collector_paused
from pir.core.displayed import Displayed
from pir.core.errors import Error
from pir.core.program import Program, as_program
from pir.core.snapshot import restored_on_failure
from pir.core.tracebacks import public

# Rewrites a program in place, takes its options by keyword, and may return how much it changed.
Pass: TypeAlias = Callable[..., int | None]
# Called after each pass with its name and the program, which it must not change.
Observer: TypeAlias = Callable[[str, Program], object]
SomePass = TypeVar("SomePass", bound=Pass)

PASSES: dict[str, Pass] = {}


def register_pass(function: SomePass, name: str | None = None) -> SomePass:
    """Decorate `function(program, *, option=default)` to make it a pass under its own name.

    A user's pass may be registered again, as when a notebook cell runs twice.
    """
    name = name or getattr(function, "__name__", "")
    if not callable(function) or not re.fullmatch(r"[A-Za-z_][\w-]*", name, re.ASCII):
        raise Error(
            f"cannot register {function!r} under the name {name!r}",
            hint='write @pir.register_pass, or pir.register_pass(function, "name")',
        )
    if name in PASSES and _is_built_in(PASSES[name]):
        raise Error(f"{name} is one of pir's own passes", hint="choose another name")
    PASSES[name] = function
    return function


def _is_built_in(function: Pass) -> bool:
    return inspect.isfunction(function) and function.__module__.startswith("pir.")


class Step(NamedTuple):
    """A pass with its options."""

    name: str
    function: Pass
    options: Mapping[str, Any]


def step(name: str, /, **options: Any) -> Step:
    if name not in PASSES:
        close = difflib.get_close_matches(name, PASSES, n=1)
        hint = f"did you mean {close[0]}?" if close else f"use one of {', '.join(sorted(PASSES))}"
        raise Error(f"there is no pass {name}", hint=hint)
    if options:
        known = _options_of(PASSES[name])
        if unknown := options.keys() - known.keys():
            hint = f"it takes {', '.join(known) or 'no options'}"
            raise Error(f"pass {name} has no option {min(unknown)}", hint=hint)
    return Step(name, PASSES[name], options)


def _options_of(function: Pass) -> dict[str, inspect.Parameter]:
    return dict(list(inspect.signature(function).parameters.items())[1:])


def parse_steps(text: str) -> Iterator[Step]:
    """`cse,inplace{skip=a,b min_bytes=64}`. An option with no value is true."""
    tight = re.sub(r'("(?:\\.|[^"\\])*")|\s*(,)\s*', r"\1\2", text.strip())
    try:
        specs = list(parse_pipeline(tight))
    except ArgSpecParseError as error:
        hint = "write it as first,second{option=value other=a,b}"
        raise Error("cannot read this pipeline", *str(error).splitlines()[2:], hint=hint) from None
    for spec in specs:
        given = {name.replace("-", "_"): values for name, values in spec.parameters.items()}
        found = step(spec.name, **given)
        known = _options_of(found.function)
        yield found._replace(
            options={name: _read(spec.name, known[name], values) for name, values in given.items()}
        )


def _read(name: str, option: inspect.Parameter, values: tuple[Any, ...]) -> Any:
    """An option's default says what kind of value it takes."""
    if isinstance(option.default, Collection) and not isinstance(option.default, str):
        return values
    value = True if not values else values[0] if len(values) == 1 else values
    kind = type(option.default)
    if kind in (bool, int, float, str) and type(value) not in (
        kind,
        int if kind is float else kind,
    ):
        raise Error(f"option {option.name} of pass {name} takes one {kind.__name__}, not {value!r}")
    return value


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

    `pipeline` is text such as `"cse,inplace{skip=h}"`, or a list of such texts, functions and
    `(name, options)` pairs. The result is verified at the end, or with `verify_each` after every
    pass. `print_each` is True or a file, and `after_each(name, program)` sees every stage.
    """

    @public
    def __init__(
        self,
        pipeline: str | Iterable[str | Pass | tuple[str, Mapping[str, Any]]] = "",
        *,
        verify_each: bool = False,
        print_each: bool | TextIO = False,
        after_each: Observer | None = None,
    ) -> None:
        items = pipeline if isinstance(pipeline, list | tuple) else [pipeline]
        self.steps = [found for item in items for found in _steps_of(item)]
        self.verify_each, self.print_each, self.after_each = verify_each, print_each, after_each

    def __repr__(self) -> str:
        return f"<PassManager {','.join(each.name for each in self.steps)}>"

    @public
    def run(self, program: Program) -> PassReport:
        """If a pass fails, the error names it and `program` is left as it was."""
        report = PassReport()
        with compiling():
            as_program(program).verify()
            count = _count(program)
            with restored_on_failure(program):
                for position, current in enumerate(self.steps):
                    changes, seconds = self._run(position, program)
                    before, count = count, _count(program)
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
            changes = function(program, **options)
            seconds = time.perf_counter() - start
            if not isinstance(changes, int | None):
                hint = "change the program in place, and return a count or None"
                raise Error(f"it returned a {type(changes).__name__}", hint=hint)
            if self.verify_each or position == len(self.steps) - 1:
                problem = f"the program is invalid after pass {name}"
                if position and not self.verify_each:
                    advice = ["verify_each=True finds the pass that broke it"]
                program.verify()
        except Exception as cause:
            earlier = ", ".join(before.name for before in self.steps[:position])
            raise Error(
                problem,
                str(cause) if isinstance(cause, Error) else f"{type(cause).__name__}: {cause}",
                *([f"it ran after {earlier}"] if earlier else []),
                *advice,
                "the program is as it was before the pipeline",
            ) from cause
        return changes, seconds


def _steps_of(item: Any) -> Iterable[Step]:
    match item:
        case str():
            return parse_steps(item)
        case (str() as name, Mapping() as options):
            return [step(name, **options)]
        case _ if callable(item):
            return [Step(getattr(item, "__name__", repr(item)), item, {})]
    raise Error(f"{item!r} is not a pass", hint="give a name, a function or (name, options)")


def _count(program: Program) -> int:
    return sum(1 for _ in program.walk())


@contextmanager
def compiling() -> Iterator[None]:
    """Work on a whole program, apart from any builder that is open."""
    with collector_paused(), fresh_state():
        yield
