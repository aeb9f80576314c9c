"""A builder for the text of an LLVM function, with structured control flow."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from pir.core.diagnostics.errors import Error
from pir.lowering.codegen.llvm.function_splitting import Fragment, body_text, link_fragments

if TYPE_CHECKING:
    from pir.core.operation import Op

# Instructions between two polls for signals: well under a millisecond's worth.
FUEL = 1 << 20
_UNLIKELY = '!prof !{!"branch_weights", i32 1, i32 100000}'
_FRAGMENT_LINES = 1500


class _Frame:
    """The lines of one LLVM function."""

    def __init__(self) -> None:
        self.prologue: list[Any] = ["%fuel = alloca i64", f"store i64 {FUEL}, ptr %fuel"]
        self.lines: list[Any] = []
        self.reused: dict[Hashable, tuple[str, int, int]] = {}  # register, line and bytes


class InsertionPoint(NamedTuple):
    frame: _Frame
    lines: list[Any]


class Function:
    """`i1 @body(ptr %arrays, ptr %state)`, which returns false once an exception is set."""

    def __init__(self, vector_bytes: int, vector_registers: int) -> None:
        self.vector_bytes = vector_bytes
        self.vector_registers = vector_registers
        #: The lanes that a load or store covers, and how many are in bounds: an int or a `Vector`.
        self.width = 1
        self.active: Any = 1
        #: Available expressions, for common subexpression elimination.
        self.known: dict[Hashable, Any] = {}
        #: The value in each register that is not a pointer.
        self.registers: dict[str, Any] = {}
        #: The least and the greatest value of loop counters.
        self.bounds: dict[str, tuple[int, int]] = {}
        #: The registers that hold sizes, with the value that cost models assume for each.
        self.estimates: dict[str, int] = {}
        #: The op being emitted, which is blamed for errors.
        self.op: Op | None = None
        #: Callbacks into Python, by number, each with the op to blame.
        self.requests: list[tuple[Op, Callable[[int], Error | None]]] = []
        #: Emits the deferred work. It is called wherever control flow splits or joins.
        self.flush: Callable[[], None] = lambda: None
        #: The values of `clock` at the start and the end of each loop.
        self.loops: list[tuple[int, int]] = []
        #: The work of each parallel loop. It uses threads if that reaches `%parallel_threshold`.
        self.parallel_work: set[int] = set()
        #: Counts the names given out, which orders the instructions for live ranges.
        self.clock = self.scope_start = 0
        self.globals: dict[str, str] = {}
        self.imports: dict[int, tuple[str, Any]] = {}  # symbols and their targets, by address
        #: Replacements for functions of the C library, on a target that has none.
        self.substitutes: Mapping[str, Callable[..., Any]] = {}
        self.outlined: dict[str, str] = {}  # names by text
        self.memoised: dict[Hashable, Any] = {}  # see `tensors/memoisation.py`
        self._frame = _Frame()
        self.prologue, self._lines = self._frame.prologue, self._frame.lines
        self._main_lines, self._fragment_start = self._lines, 0
        self._fragments: list[Fragment] = []
        #: The instructions that have been emitted, times how often each runs at most.
        self.work = 0

    def text(self) -> str:
        main = Fragment("body", self._frame.lines, self.prologue)
        definitions = link_fragments(main, self._fragments, self.type_of) if self._fragments else []
        head = "define i1 @body(ptr %arrays, ptr %state) nounwind {"
        body = body_text(main.prologue, main.lines)
        return "\n".join([head, body, "}", *definitions, *self.globals.values()])

    def type_of(self, register: str) -> str:
        return self.registers[register].type if register in self.registers else "ptr"

    def maybe_split(self) -> None:
        """Called between ops and tasks, where a long function can be split."""
        lines, start = self._lines, self._fragment_start
        if lines is self._main_lines and len(lines) - start > _FRAGMENT_LINES:
            self._fragments.append(Fragment(self.name(), lines[start:]))
            lines[start:], self._fragment_start = self._fragments[-1:], start + 1

    def text_of(self, body: Callable[[], str | None]) -> str:
        """The blocks of another function. One that cannot fail has `body` return its `ret`."""
        frame = _Frame()
        with self.at(InsertionPoint(frame, frame.lines)):
            ending = body()
        return body_text(frame.prologue, frame.lines, ending)

    # Instructions.

    def name(self) -> str:
        self.clock += 1
        return f"v{self.clock}"

    def emit(self, instruction: str) -> str:
        """Append an instruction, and return the register that holds its result."""
        self.clock += 1
        self.work += self.width * 4 // self.vector_bytes or 1
        self._lines.append(f"%v{self.clock} = {instruction}")
        return f"%v{self.clock}"

    def do(self, instruction: str) -> None:
        self.work += 1
        self._lines.append(instruction)

    def call(self, result: str, name: str, *arguments: tuple[str, str], flags: str = "") -> str:
        """Call an intrinsic or the runtime, with (type, value) pairs."""
        types = ", ".join(kind for kind, _ in arguments)
        self.globals.setdefault(name, f"declare {result} @{name}({types})")
        call = f"call {flags} {result} @{name}({', '.join(map(' '.join, arguments))})"
        if result == "void":
            self.do(call)
            return ""
        return self.emit(call)

    def allocate(self, kind: str, alignment: int = 8) -> str:
        register = f"%{self.name()}"
        self._frame.prologue.append(f"{register} = alloca {kind}, align {alignment}")
        return register

    def reused_alloca(self, purpose: Hashable, nbytes: int) -> str:
        """Stack memory that the next call with this `purpose` reuses, so the frame stays small."""
        reused, prologue = self._frame.reused, self._frame.prologue
        register, line, size = reused.get(purpose) or (f"%{self.name()}", len(prologue), 0)
        reused[purpose] = register, line, (size := max(size, nbytes))
        prologue[line : line + 1] = [f"{register} = alloca [{size} x i8], align 64"]
        return register

    def insertion_point(self) -> InsertionPoint:
        """This position, where straight-line instructions can be inserted later."""
        self._lines.append(place := list[Any]())
        return InsertionPoint(self._frame, place)

    @contextmanager
    def at(self, point: InsertionPoint) -> Iterator[None]:
        outer = self._frame, self._lines
        self._frame, self._lines = point
        with self.lanes(1), self.isolated():
            yield
        self._frame, self._lines = outer

    @contextmanager
    def lanes(self, width: int, active: Any = None) -> Iterator[None]:
        outer = self.width, self.active
        self.width, self.active = width, width if active is None else active
        yield
        self.width, self.active = outer

    # Control flow.

    @contextmanager
    def isolated(self, known: Mapping[Hashable, Any] = {}) -> Iterator[None]:
        """A scope that shares no available expressions with the outside, and never flushes."""
        outer = self.known, self.flush
        self.known, self.flush = dict(known), lambda: None
        yield
        self.known, self.flush = outer

    @contextmanager
    def _scope(self) -> Iterator[None]:
        outer, self.known, self.scope_start = self.known, {}, self.clock
        outer_start, self._fragment_start = self._fragment_start, len(self._lines)
        yield
        self.flush()
        self.known, self.scope_start, self._fragment_start = outer, self.clock, outer_start

    def _enter(self, label: str) -> None:
        self._lines.append(f"{label}:")

    def branch(self, cond: str, yes: Callable[[], None], no: Callable[[], None]) -> None:
        self.flush()
        first, second, join = self.name(), self.name(), self.name()
        self.do(f"br i1 {cond}, label %{first}, label %{second}")
        for label, emit_side in ((first, yes), (second, no)):
            self._enter(label)
            with self._scope():
                emit_side()
            self.do(f"br label %{join}")
        self._enter(join)

    @contextmanager
    def when(self, cond: str, *, rarely: bool = False) -> Iterator[None]:
        """An `if`. With `rarely` it is cold: it must not touch tensors, and counts as no work."""
        if not rarely:
            self.flush()
        inside, after, work = self.name(), self.name(), self.work
        self.do(f"br i1 {cond}, label %{inside}, label %{after}" + f", {_UNLIKELY}" * rarely)
        self._enter(inside)
        with self.isolated() if rarely else self._scope():
            yield
        self.do(f"br label %{after}")
        self._enter(after)
        self.work = work if rarely else self.work

    def repeat(
        self, enter: str, iteration: Callable[[], str], max_iterations: int | None = None
    ) -> None:
        """If `enter`, run `iteration` until the condition that it returns is false."""
        self.flush()
        inside, after = self.name(), self.name()
        opened, work_before = self.clock, self.work
        self.do(f"br i1 {enter}, label %{inside}, label %{after}")
        self._enter(inside)
        with self._scope():
            again = iteration()
        work = self.work - work_before
        if max_iterations is None or max_iterations * work > FUEL:
            self.consume_fuel(work)
        self.do(f"br i1 {again}, label %{inside}, label %{after}")
        self._enter(after)
        self.work = work_before + (max_iterations or 1) * work
        self.loops.append((opened, self.clock))

    def consume_fuel(self, work: int | str) -> None:
        """Count work, and once the fuel runs out let the runtime poll for Ctrl-C."""
        work = work if isinstance(work, str) else min(work, FUEL + 1)
        left = self.emit(f"sub i64 {self.emit('load i64, ptr %fuel')}, {work}")
        self.do(f"store i64 {left}, ptr %fuel")
        with self.when(self.emit(f"icmp slt i64 {left}, 0"), rarely=True):
            self.do(f"store i64 {FUEL}, ptr %fuel")
            self.fail_unless(self.call("i1", "pir_poll", ("ptr", "%state")))

    def fail_unless(self, succeeded: str) -> None:
        after = self.name()
        self.do(f"br i1 {succeeded}, label %{after}, label %failed")
        self._enter(after)

    def ask_host(self, request: int | str, number: str) -> None:
        """Call back into Python, and return from the function if that raises."""
        arguments = ("ptr", "%state"), ("i64", str(request)), ("i64", number)
        self.fail_unless(self.call("i1", "pir_ask_host", *arguments))

    def request(self, callback: Callable[[int], Error | None], number: str) -> None:
        """Have Python call `callback(number)`, and raise the error that it returns."""
        assert self.op is not None
        self.requests.append((self.op, callback))
        self.ask_host(len(self.requests) - 1, number)

    def raise_if(self, cond: str, error: Callable[[int], Error], number: str = "0") -> None:
        with self.when(cond, rarely=True):
            self.request(error, number)
            self.fail_unless("false")
