"""Programs that run on several processes, over MPI. Importing this module joins the job.

From then on, an error on any rank ends the job. Without `mpiexec`, the job has one rank.
A collective raises an error unless all ranks give it the same `tag`.
"""

from __future__ import annotations

from pir.core.building.operands import as_tensor
from pir.core.building.transactions import atomic
from pir.core.building.value import Tensor
from pir.core.diagnostics.errors import Error
from pir.dialects import pd_op
from pir.mpi import world

__all__ = ["all_gather", "all_reduce", "broadcast", "rank", "size"]

#: The number of this process, from 0, and the number of processes.
rank, size = world().rank, world().size


@atomic
def all_reduce(x: Tensor, /, op: str = "sum", *, tag: str = "") -> Tensor:
    """The "sum", "mean", "max" or "min" of every rank's `x`, element by element."""
    if op == "sum":
        return pd_op.all_reduce(x, tag=tag)
    if op == "mean":
        return pd_op.all_reduce(as_tensor(x) / size, tag=f"{tag}.mean")
    if op in ("max", "min"):  # MPI's own would not pass NaN on
        return getattr(pd_op, op)(all_gather(x, tag=f"{tag}.{op}"), 0)
    raise Error(f'op must be "sum", "mean", "max" or "min", not {op!r}')


def all_gather(x: Tensor, /, *, tag: str = "") -> Tensor:
    """Every rank's `x`, stacked along a new first axis."""
    return pd_op.all_gather(x, ranks=size, tag=tag)


def broadcast(x: Tensor, /, root: int = 0, *, tag: str = "") -> Tensor:
    """The `x` of rank `root`. The other ranks give an `x` of the same shape and dtype."""
    return pd_op.broadcast(x, root=root, tag=tag)
