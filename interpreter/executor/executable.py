"""A kernel program compiled to one Python function, so that a run needs no dispatch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cached_property
from types import TracebackType
from typing import Any

import numpy as np

from pir.core.definition.inputs_outputs import inputs_of, outputs_of
from pir.core.diagnostics.errors import Error, OutOfRangeError, is_raised_by_program
from pir.core.ir.types import Array, tensor_type
from pir.core.operation import Op, ops_of
from pir.core.program import Program
from pir.core.support.gc_pause import gc_paused
from pir.dialects import pd_kernel
from pir.dialects.pd_op.support.shape_rules import shapes_agree
from pir.interpreter.cuda.device import device_of
from pir.interpreter.executor.python_source import PythonSource
from pir.interpreter.tape_limit import OutOfMemoryError

_BYTES_PER_OP = 2000  # of Python objects, roughly


class Executable:
    """Takes the program's inputs in order, and returns outputs that alias nothing else."""

    @gc_paused()
    def __init__(self, program: Program) -> None:
        self.program = program
        self.device = device = device_of(program.block)
        with device.current if device else nullcontext():
            self._source = source = PythonSource(program.block, device)
        namespace: dict[str, Any] = {**source.bound, "__name__": __name__}
        exec(compile("\n".join(source.lines), "<pir kernel program>", "exec"), namespace)
        self._namespace = namespace
        self._run: Callable[..., tuple[Array, ...]] = namespace["run"]
        self._run = device.running(self._run) if device else self._run
        self._kernel = None if device else self._sole_kernel()
        self._types = [tensor_type(op.results[0]) for op in inputs_of(program.block)]
        self.is_static = all(kind.is_static for kind in self._types)

    @property
    def strict(self) -> Callable[..., tuple[Array, ...] | None]:
        """The fast entry. It returns None unless it gets plain arrays of the inputs' types."""
        return self._run_if_accepted if self.device else self._kernel or self._run_if_typed

    @cached_property
    def nbytes(self) -> int:
        """An estimate of what its program, constants and code occupy. Workspaces do not count."""
        ops, codes = list(self.program.walk()), [x.code for x in self._source.native.values()]
        arrays = [x for op in ops for x in op.attrs.values() if isinstance(x, np.ndarray)]
        arrays += [x for code in codes for x in code.imports.values() if not isinstance(x, int)]
        constants = sum({id(x): x.nbytes for x in arrays}.values())
        return constants + _BYTES_PER_OP * len(ops) + sum(len(code.llvm) for code in codes)

    def free_workspaces(self) -> None:
        """The next call allocates its arena and its tapes again."""
        for kernel in self._source.native.values():
            kernel.pool.clear()

    def _run_if_accepted(self, *arrays: Any) -> tuple[Array, ...] | None:
        assert self.device is not None
        return self(arrays) if all(map(self.device.accepts, arrays, self._types)) else None

    def _run_if_typed(self, *arrays: Any) -> tuple[Array, ...] | None:
        for x, kind in zip(arrays, self._types):
            if type(x) is not np.ndarray or x.dtype is not kind.dtype:
                return None
            if x.shape != kind.shape and not shapes_agree(x.shape, kind.shape):
                return None
        return self(arrays)

    def _sole_kernel(self) -> Callable[..., Any] | None:
        block = self.program.block
        inputs, outputs = inputs_of(block), outputs_of(block)
        rest = ops_of(block)[len(inputs) :]
        if len(rest) != len(outputs) + 1 or rest[0].definition is not pd_kernel.jit_kernel:
            return None
        takes_inputs = list(rest[0].operands) == [op.results[0] for op in inputs]
        gives_outputs = list(rest[0].results) == [op.operands[0] for op in outputs]
        return self._source.native[rest[0]].strict() if takes_inputs and gives_outputs else None

    def __call__(self, arrays: Sequence[Array]) -> tuple[Array, ...]:
        try:
            if self._kernel is not None and (results := self._kernel(*arrays)) is not None:
                return results  # type: ignore[no-any-return]
            with np.errstate(all="ignore"):
                return self._run(*arrays)
        except MemoryError as error:
            if isinstance(error, OutOfMemoryError) or is_raised_by_program(error):
                raise
            raise OutOfMemoryError(str(error)) from None
        except (Error, IndexError, ValueError) as error:
            op = self._op_at(error.__traceback__)
            if op is None or op.definition is not pd_kernel.phi_kernel:
                raise
            kind = OutOfRangeError if isinstance(error, IndexError) else Error
            blamed = error if isinstance(error, Error) else kind(str(error).strip())
            raise blamed.at(op, op.definition.semantics(op).name) from None

    def _op_at(self, traceback: TracebackType | None) -> Op | None:
        op = None
        while traceback is not None:
            if traceback.tb_frame.f_globals is self._namespace:
                op = self._source.ops[traceback.tb_lineno - 1]
            traceback = traceback.tb_next
        return op
