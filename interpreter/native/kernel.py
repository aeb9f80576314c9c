"""A `pd_kernel.jit_kernel`, compiled and ready to call."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from time import perf_counter
from typing import Any

import numpy as np

from pir.core.ir.types import Array, tensor_type
from pir.core.operation import Op
from pir.dialects.debug.probes import progress
from pir.interpreter.native.code_cache import cached_code
from pir.interpreter.native.runtime import link
from pir.interpreter.native.target import host
from pir.interpreter.native.workspace import Pool, Workspace
from pir.lowering.codegen.native_code import Request
from pir.lowering.codegen.region import generate
from pir.lowering.codegen.size_checks import Deoptimise
from pir.lowering.kernels.selection import array_kernel

_MAX_KEPT_BY_MALLOC = 31 << 20
_NO_WORKSPACE = np.zeros(2, np.int64)


class NativeKernel:
    def __init__(self, op: Op, may_speculate: bool = True) -> None:
        machine, self._op = (host().vector_bytes, host().vector_registers), op
        body = op.blocks[0]
        self._generate = fresh = partial(generate, body, *machine, array_kernel, may_speculate)
        self.code = cached_code(body, machine, fresh) if may_speculate else fresh()
        self._inputs = [tensor_type(x) for x in op.operands]
        outputs = [tensor_type(x) for x in op.results]
        self._entry, self._libraries = link(self.code, self._inputs, outputs)
        self.pool = Pool(self.code)
        # Once it has seen a block this large freed, glibc keeps the results' memory between calls,
        # and does not hand it back to be faulted in again.
        np.empty(
            min(2 * sum(kind.nbytes for kind in outputs if kind.is_static), _MAX_KEPT_BY_MALLOC),
            np.uint8,
        )

    def strict(self) -> Callable[..., tuple[Array, ...] | None]:
        """The fast entry. It returns None unless the arrays have the exact types and layout."""
        if self.code.speculates:
            return partial(self._call_speculating, self._plain_entry())
        return self._plain_entry()

    def _plain_entry(self) -> Callable[..., tuple[Array, ...] | None]:
        if self.code.needs_workspace:
            return self._call_with_workspace
        return partial(self._entry, partial(self._callback, None), _NO_WORKSPACE)

    def lenient(self) -> Callable[..., tuple[Array, ...]]:
        """An entry for arrays of the right types, with any strides or byte order."""
        strict = self.strict()

        def call(*arrays: Any) -> tuple[Array, ...]:
            results = strict(*map(np.asarray, arrays))  # array kernels may give scalars
            if results is None:
                plain = (
                    np.require(x, t.dtype, ["C", "A", "E"]).view(t.dtype)
                    for x, t in zip(arrays, self._inputs)
                )
                results = strict(*plain)
                assert results is not None, "a kernel gave an array of another shape than its type"
            return results

        return call

    @cached_property
    def _general(self) -> NativeKernel:
        return NativeKernel(self._op, may_speculate=False)

    def _call_speculating(self, entry: Callable[..., Any], *arrays: Any) -> Any:
        """Each call speculates afresh, so that its rounding does not depend on earlier ones."""
        start = progress.reached
        try:
            return entry(*arrays)
        except Deoptimise:
            pass
        with progress.again_from(start):
            return self._general._call_with_workspace(*arrays)

    def _call_with_workspace(self, *arrays: Any) -> tuple[Array, ...] | None:
        workspace = self.pool.take()
        callback = partial(self._callback, workspace)
        start = perf_counter() if workspace.calls_until_review == 1 else None
        results: tuple[Array, ...] | None = self._entry(callback, workspace.table, *arrays)
        if start is None:
            workspace.calls_until_review -= 1
        elif results is not None:
            workspace.review(perf_counter() - start)
        self.pool.give_back(workspace)
        return results

    @cached_property
    def _requests(self) -> list[Request]:
        """Code from the disk cache has none. Those of new code serve if that is the same."""
        code = self.code if self.code.requests else self._generate()
        return code.requests if code.llvm == self.code.llvm else []

    def _callback(self, workspace: Workspace | None, request: int, number: int) -> None:
        """The callback from native code: a check or a host call, or with `~k` to grow block k."""
        if request >= 0:
            if not self._requests:  # this is the run's first request, so it has had no effect
                raise Deoptimise
            op, callback = self._requests[request]
            if (error := callback(number)) is not None:
                raise error.at(op)
        else:
            assert workspace is not None
            workspace.grow(~request, number)
