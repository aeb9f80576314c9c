"""The text of an LLVM module of GPU kernels."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from pir.core.ir.types import INT32, INT64
from pir.lowering.codegen.llvm.function import Function
from pir.lowering.codegen.llvm.vector import Vector


class Module(Function):
    """Code for one thread, so every value is a scalar."""

    def __init__(self, substitutes: Mapping[str, Callable[..., Vector]]) -> None:
        super().__init__(vector_bytes=8, vector_registers=32)
        self.substitutes = substitutes

    def text(self) -> str:
        return "\n".join(self.globals.values())

    def kernel(self, pointers: Sequence[str], threads: int, body: Callable[[Vector], None]) -> str:
        """Define a kernel that runs `body(thread)` in its first `threads`, and give its name."""

        def guarded() -> str:
            block, size, within = map(self._special_register, ("ctaid", "ntid", "tid"))
            thread = block * size + within
            with self.when((thread < threads).name):
                body(thread)
            return "ret void"

        name, parameters = f"pir_{self.name()}", ", ".join(f"ptr noalias {x}" for x in pointers)
        head = f"define ptx_kernel void @{name}({parameters}) nounwind"
        self.globals[name] = f"{head} {{\n{self.text_of(guarded)}\n}}"
        return name

    def _special_register(self, name: str) -> Vector:
        read = self.call("i32", f"llvm.nvvm.read.ptx.sreg.{name}.x")
        return Vector(self, read, INT32).astype(INT64)

    def consume_fuel(self, work: int | str) -> None:
        """A kernel is short, and Python sees Ctrl-C between two launches."""
