"""A `pd_kernel.jit_kernel`, compiled and ready to call."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from pir.core.ir.types import Array, tensor_type
from pir.core.operation import Op
from pir.interpreter.native.runtime import link
from pir.interpreter.native.target import host
from pir.interpreter.native.workspace import Pool, Workspace
from pir.lowering.codegen.region import generate

_MOST_KEPT_BY_MALLOC = 31 << 20
_NO_WORKSPACE = np.zeros(2, np.int64)


class NativeKernel:
    def __init__(self, op: Op) -> None:
        self.code = generate(op.blocks[0], host().vector_bytes, host().vector_registers)
        self._inputs = [tensor_type(x) for x in op.operands]
        outputs = [tensor_type(x) for x in op.results]
        self._entry, self._libraries = link(self.code.llvm, self._inputs, outputs)
        self._pool = Pool(self.code)
        # Once it has seen a block this large freed, glibc keeps the results' memory between calls,
        # and does not hand it back to be faulted in again.
        np.empty(min(2 * sum(kind.nbytes for kind in outputs), _MOST_KEPT_BY_MALLOC), np.uint8)

    def strict(self) -> Callable[..., tuple[Array, ...] | None]:
        """The fastest way in. It returns None unless the arrays are just as the code reads them."""
        if self.code.needs_workspace:
            return self._call_with_workspace
        return partial(self._entry, partial(self._serve, None), _NO_WORKSPACE)

    def lenient(self) -> Callable[..., tuple[Array, ...]]:
        """A way in for arrays of the right types, with any strides or byte order."""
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

    def _call_with_workspace(self, *arrays: Any) -> tuple[Array, ...] | None:
        workspace = self._pool.take()
        serve = partial(self._serve, workspace)
        start = perf_counter() if workspace.calls_until_review == 1 else None
        results: tuple[Array, ...] | None = self._entry(serve, workspace.table, *arrays)
        if start is None:
            workspace.calls_until_review -= 1
        elif results is not None:
            workspace.review(perf_counter() - start)
        self._pool.give_back(workspace)
        return results

    def _serve(self, workspace: Workspace | None, request: int, number: int) -> None:
        """What the code asks of Python: a check or a call, or with `~k` to grow stack k."""
        if request >= 0:
            op, serve = self.code.requests[request]
            if (error := serve(number)) is not None:
                raise error.at(op)
        else:
            assert workspace is not None
            workspace.grow(~request, number)
