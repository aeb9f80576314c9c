"""Ops that all the ranks of an MPI job run together. Each is the transpose of one of them."""

from __future__ import annotations

from typing import Any

import numpy as np

from pir.core.definition import Namespace, OpDef
from pir.core.errors import Error
from pir.core.operation import Op
from pir.core.types import BOOL, Array, TensorType
from pir.core.value import Tensor
from pir.dialects.pd_op.promotion import working_dtype
from pir.dialects.pd_op.ranks import world
from pir.dialects.pd_op.shapes import sizes_agree


class Collective(OpDef):
    """A member's `exchange(communicator, x, **attrs)` works on a contiguous NumPy array."""

    has_effect = True
    is_collective = True
    has_grad_op = False
    needs_host = True
    exchange: Any

    def can_raise(self, op: Op) -> bool:
        return True

    def kernel(self, xp: Namespace, x: Array, **attrs: int) -> Any:
        x = np.require(x, x.dtype.newbyteorder("="), ["C", "A"])
        kind, job = TensorType(x.shape, x.dtype), world()
        self.infer(kind, **attrs)  # a dynamic size is known only now
        what = ", ".join([f"{self.name} of {kind}", *(f"{k} = {v}" for k, v in attrs.items())])
        if attrs.get("ranks", job.size) != job.size or attrs.get("root", 0) >= job.size:
            raise Error(f"{what} does not fit a job of {job.size} ranks")
        with job.together(what) as communicator:
            return self.exchange(communicator, x, **attrs).astype(x.dtype, copy=False)


def _require_summable(x: TensorType) -> None:
    if x.dtype == BOOL:
        raise Error("booleans cannot be summed", hint="cast them, or take their max or min")


def _require_at_least(least: int, **attrs: int) -> None:
    for name, value in attrs.items():
        if type(value) is not int or value < least:
            raise Error(f"{name} must be an integer from {least} up, not {value!r}")


def _summable(x: Array) -> Array:
    """MPI has no float16."""
    return x.astype(working_dtype(x.dtype), copy=False)


def _bytes(x: Array) -> Array:
    return x.reshape(-1).view(np.uint8)


class AllReduce(Collective):
    """The sum of every rank's `x`."""

    def infer(self, x: TensorType) -> TensorType:
        _require_summable(x)
        return x

    def exchange(self, communicator: Any, x: Array) -> Array:
        communicator.Allreduce(x := _summable(x), total := np.empty_like(x))
        return total

    def vjp(self, grad: Tensor) -> Tensor:
        return all_reduce(grad)


class AllGather(Collective):
    """Every rank's `x`, stacked along a new first axis, in a job of so many `ranks`."""

    def infer(self, x: TensorType, *, ranks: int) -> TensorType:
        _require_at_least(1, ranks=ranks)
        return x.with_shape((ranks, *x.shape))

    def exchange(self, communicator: Any, x: Array, *, ranks: int) -> Array:
        communicator.Allgather(_bytes(x), _bytes(stacked := np.empty((ranks, *x.shape), x.dtype)))
        return stacked

    def vjp(self, grad: Tensor, *, ranks: int) -> Tensor:
        return reduce_scatter(grad, ranks=ranks)


class ReduceScatter(Collective):
    """On rank r, the sum of every rank's `x[r]`."""

    def infer(self, x: TensorType, *, ranks: int) -> TensorType:
        _require_at_least(1, ranks=ranks)
        _require_summable(x)
        if not x.ndim or not sizes_agree(x.shape[0], ranks):
            raise Error(f"it needs a row for each of {ranks} ranks")
        return x.with_shape(x.shape[1:])

    def exchange(self, communicator: Any, x: Array, *, ranks: int) -> Array:
        communicator.Reduce_scatter_block(x := _summable(x), row := np.empty(x.shape[1:], x.dtype))
        return row

    def vjp(self, grad: Tensor, *, ranks: int) -> Tensor:
        return all_gather(grad, ranks=ranks)


class Broadcast(Collective):
    """The `x` of rank `root`. The other ranks give an `x` of the same type."""

    def infer(self, x: TensorType, *, root: int = 0) -> TensorType:
        _require_at_least(0, root=root)
        return x

    def exchange(self, communicator: Any, x: Array, *, root: int) -> Array:
        communicator.Bcast(_bytes(shared := x.copy()), root)
        return shared

    def vjp(self, grad: Tensor, *, root: int) -> Tensor:
        return reduce(grad, root=root)


class Reduce(Collective):
    """On rank `root` the sum of every rank's `x`, and on the others zeros."""

    def infer(self, x: TensorType, *, root: int = 0) -> TensorType:
        _require_at_least(0, root=root)
        _require_summable(x)
        return x

    def exchange(self, communicator: Any, x: Array, *, root: int) -> Array:
        total = np.zeros_like(x := _summable(x))
        communicator.Reduce(x, total if communicator.rank == root else None, root=root)
        return total

    def vjp(self, grad: Tensor, *, root: int) -> Tensor:
        return broadcast(grad, root=root)


all_reduce = AllReduce("pd_op.all_reduce")
all_gather = AllGather("pd_op.all_gather")
reduce_scatter = ReduceScatter("pd_op.reduce_scatter")
broadcast = Broadcast("pd_op.broadcast")
reduce = Reduce("pd_op.reduce")
