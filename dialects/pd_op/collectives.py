"""Ops that all the ranks of an MPI job run together. Each is the transpose of one of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pir.core.building.builder import is_building, state
from pir.core.building.value import Tensor, Value
from pir.core.definition import Attrs, Namespace, OpDef
from pir.core.diagnostics.errors import Error
from pir.core.ir.traits import Trait
from pir.core.ir.types import BOOL, Array, TensorType, working_dtype
from pir.dialects.pd_op.support.shape_rules import sizes_agree
from pir.mpi import world


class Collective(OpDef):
    """A member's `exchange(communicator, x, **attrs)` works on a contiguous NumPy array.

    MPI pairs calls by their order alone. So each has a `tag`, on which the ranks must agree, and
    which starts with the path of the leaf that `tree_map` is visiting. The part of that path which
    lies inside a trace is stored in the op, and the rest is added when the op runs.
    """

    has_effect = True
    traits = {Trait.CAN_RAISE, Trait.COLLECTIVE, Trait.INLINE_GRADIENT}
    needs_host = True
    exchange: Any

    def __call__(self, *arguments: Any, **attrs: Any) -> Tensor:
        if is_building():
            attrs["tag"] = f"{_leaf_path()}{attrs.get('tag', '')}"
        operands, bound = self.bind(arguments, attrs)
        return self.build(*operands, **bound)

    def bind(self, arguments: Sequence[Any], attrs: Attrs) -> tuple[Sequence[Any], Attrs]:
        """An empty tag is left out of the IR."""
        operands, bound = super().bind(arguments, attrs)
        return operands, {name: x for name, x in bound.items() if name != "tag" or x != ""}

    def kernel(self, xp: Namespace, x: Array, *, tag: str = "", **attrs: Any) -> Any:
        x = np.require(x, x.dtype.newbyteorder("="), ["C", "A"])
        kind, job = TensorType(x.shape, x.dtype), world()
        self.infer(kind, **attrs)  # a dynamic size is known only now
        what = ", ".join([f"{self.name} of {kind}", *(f"{k} = {v}" for k, v in attrs.items())])
        if tag := f"{_leaf_path()}{tag}":
            what += f", tagged {tag}"
        if attrs.get("ranks", job.size) != job.size or attrs.get("root", 0) >= job.size:
            raise Error(f"{what} does not fit a job of {job.size} ranks")
        with job.together(what) as communicator:
            return self.exchange(communicator, x, **attrs).astype(x.dtype, copy=False)


def _leaf_path() -> str:
    return "".join(f"[{key!r}]" for key in state.tree_path)


def _gradient_tag(tag: str) -> str:
    """Keeps one rank's backward pass from pairing with another's forward pass."""
    return f"{tag.removeprefix(_leaf_path())}.grad"  # the call puts the path back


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

    def infer(self, x: TensorType, *, tag: str = "") -> TensorType:
        _require_summable(x)
        return x

    def exchange(self, communicator: Any, x: Array) -> Array:
        communicator.Allreduce(x := _summable(x), total := np.empty_like(x))
        return total

    def vjp(self, grad: Value, *, tag: str = "") -> Tensor:
        return all_reduce(grad, tag=_gradient_tag(tag))


class AllGather(Collective):
    """Every rank's `x`, stacked along a new first axis, in a job of so many `ranks`."""

    def infer(self, x: TensorType, *, ranks: int, tag: str = "") -> TensorType:
        _require_at_least(1, ranks=ranks)
        return x.with_shape((ranks, *x.shape))

    def exchange(self, communicator: Any, x: Array, *, ranks: int) -> Array:
        communicator.Allgather(_bytes(x), _bytes(stacked := np.empty((ranks, *x.shape), x.dtype)))
        return stacked

    def vjp(self, grad: Value, *, ranks: int, tag: str = "") -> Tensor:
        return reduce_scatter(grad, ranks=ranks, tag=_gradient_tag(tag))


class ReduceScatter(Collective):
    """On rank r, the sum of every rank's `x[r]`."""

    def infer(self, x: TensorType, *, ranks: int, tag: str = "") -> TensorType:
        _require_at_least(1, ranks=ranks)
        _require_summable(x)
        if not x.ndim or not sizes_agree(x.shape[0], ranks):
            raise Error(f"it needs a row for each of {ranks} ranks")
        return x.with_shape(x.shape[1:])

    def exchange(self, communicator: Any, x: Array, *, ranks: int) -> Array:
        communicator.Reduce_scatter_block(x := _summable(x), row := np.empty(x.shape[1:], x.dtype))
        return row

    def vjp(self, grad: Value, *, ranks: int, tag: str = "") -> Tensor:
        return all_gather(grad, ranks=ranks, tag=_gradient_tag(tag))


class Broadcast(Collective):
    """The `x` of rank `root`. The other ranks give an `x` of the same type."""

    def infer(self, x: TensorType, *, root: int = 0, tag: str = "") -> TensorType:
        _require_at_least(0, root=root)
        return x

    def exchange(self, communicator: Any, x: Array, *, root: int) -> Array:
        communicator.Bcast(_bytes(shared := x.copy()), root)
        return shared

    def vjp(self, grad: Value, *, root: int, tag: str = "") -> Tensor:
        return reduce(grad, root=root, tag=_gradient_tag(tag))


class Reduce(Collective):
    """On rank `root` the sum of every rank's `x`, and on the others zeros."""

    def infer(self, x: TensorType, *, root: int = 0, tag: str = "") -> TensorType:
        _require_at_least(0, root=root)
        _require_summable(x)
        return x

    def exchange(self, communicator: Any, x: Array, *, root: int) -> Array:
        total = np.zeros_like(x := _summable(x))
        communicator.Reduce(x, total if communicator.rank == root else None, root=root)
        return total

    def vjp(self, grad: Value, *, root: int, tag: str = "") -> Tensor:
        return broadcast(grad, root=root, tag=_gradient_tag(tag))


all_reduce = AllReduce("pd_op.all_reduce")
all_gather = AllGather("pd_op.all_gather")
reduce_scatter = ReduceScatter("pd_op.reduce_scatter")
broadcast = Broadcast("pd_op.broadcast")
reduce = Reduce("pd_op.reduce")
