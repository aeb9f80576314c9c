"""The text of one LLVM function, written top to bottom with structured control flow."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from pir.core.errors import Error

if TYPE_CHECKING:
    from pir.core.operation import Op

# Instructions between two looks at the clock: well under a millisecond's worth.
_FUEL = 1 << 20
_UNLIKELY = '!prof !{!"branch_weights", i32 1, i32 100000}'


class Function:
    """`i1 @body(ptr %arrays, ptr %state)`, which returns false once an exception is set."""

    def __init__(self, vector_bytes: int, vector_registers: int) -> None:
        self.vector_bytes = vector_bytes
        self.vector_registers = vector_registers
        #: The lanes that a load or store covers, and how many of them are in bounds.
        self.width = self.active = 1
        #: Results that are available here, by what they were computed from.
        self.known: dict[Hashable, Any] = {}
        #: The op being emitted, which is blamed for errors.
        self.op: Op | None = None
        #: What the function can raise: the op, and what makes its error from a number.
        self.errors: list[tuple[Op, Callable[[int], Error]]] = []
        #: Called when a loop is closed, with the `clock` at which it was opened.
        self.on_loop_end: Callable[[int], None] = lambda start: None
        self.clock = 0
        self.globals: dict[str, str] = {}
        self.prologue: list[Any] = []
        self._lines: list[Any] = []
        self._label = "start"
        self._work = 0
        self._fuel = self.allocate("i64")
        self.do(f"store i64 {_FUEL}, ptr {self._fuel}")

    def text(self) -> str:
        lines = [
            "define i1 @body(ptr %arrays, ptr %state) nounwind {",
            *_flatten(self.prologue),
            "br label %start\nstart:",
            *_flatten(self._lines),
            "ret i1 true\nfailed:\nret i1 false\n}",
            *self.globals.values(),
        ]
        return "\n".join(lines)

    # Instructions.

    def name(self) -> str:
        self.clock += 1
        return f"v{self.clock}"

    def emit(self, instruction: str) -> str:
        """Append an instruction, and return the register that holds its result."""
        self.clock += 1
        self._work += 1
        self._lines.append(f"%v{self.clock} = {instruction}")
        return f"%v{self.clock}"

    def do(self, instruction: str) -> None:
        self._work += 1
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
        self.prologue.append(f"{register} = alloca {kind}, align {alignment}")
        return register

    def bookmark(self) -> list[Any]:
        """A place here, for instructions that may turn out to be needed."""
        self._lines.append(place := list[Any]())
        return place

    @contextmanager
    def at(self, bookmark: list[Any]) -> Iterator[None]:
        outer, self._lines = self._lines, bookmark
        with self.lanes(1), self._scope():
            yield
        self._lines = outer

    @contextmanager
    def lanes(self, width: int, active: int | None = None) -> Iterator[None]:
        outer = self.width, self.active
        self.width, self.active = width, width if active is None else active
        yield
        self.width, self.active = outer

    # Control flow.

    @contextmanager
    def _scope(self) -> Iterator[None]:
        outer, self.known = self.known, {}
        yield
        self.known = outer

    def _enter(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self._label = label

    def branch(self, cond: str, yes: Callable[[], None], no: Callable[[], None]) -> None:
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
        inside, after = self.name(), self.name()
        self.do(f"br i1 {cond}, label %{inside}, label %{after}" + f", {_UNLIKELY}" * rarely)
        self._enter(inside)
        with self._scope():
            yield
        self.do(f"br label %{after}")
        self._enter(after)

    def repeat(self, enter: str, trip: Callable[[], str], most_trips: int | None = None) -> None:
        """If `enter`, run `trip` until the condition that it returns is false."""
        inside, after = self.name(), self.name()
        opened, work_before = self.clock, self._work
        self.do(f"br i1 {enter}, label %{inside}, label %{after}")
        self._enter(inside)
        with self._scope():
            again = trip()
            work = self._work - work_before
            if most_trips is None or most_trips * work > _FUEL:
                self._burn(work)
                most_trips = 0
        self.do(f"br i1 {again}, label %{inside}, label %{after}")
        self._enter(after)
        self._work = work_before + most_trips * work
        self.on_loop_end(opened)

    def _burn(self, work: int) -> None:
        """Count work, and after enough of it let the runtime look for Ctrl-C."""
        left = self.emit(f"sub i64 {self.emit(f'load i64, ptr {self._fuel}')}, {work}")
        self.do(f"store i64 {left}, ptr {self._fuel}")
        with self.when(self.emit(f"icmp slt i64 {left}, 0"), rarely=True):
            self.do(f"store i64 {_FUEL}, ptr {self._fuel}")
            self._fail_unless(self.call("i1", "pir_poll", ("ptr", "%state")))

    def _fail_unless(self, succeeded: str) -> None:
        after = self.name()
        self.do(f"br i1 {succeeded}, label %{after}, label %failed")
        self._enter(after)

    def ask_host(self, request: int, number: str) -> None:
        """Call back into Python, and return from the function if that raises."""
        arguments = ("ptr", "%state"), ("i64", str(request)), ("i64", number)
        self._fail_unless(self.call("i1", "pir_ask_host", *arguments))

    def raise_if(self, cond: str, error: Callable[[int], Error], number: str = "0") -> None:
        assert self.op is not None
        with self.when(cond, rarely=True):
            self.errors.append((self.op, error))
            self.ask_host(len(self.errors) - 1, number)
            self._fail_unless("false")


def _flatten(lines: list[Any]) -> Iterator[str]:
    for line in lines:
        if isinstance(line, str):
            yield line
        else:
            yield from _flatten(line)
