"""Trees as flat vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

from pir.core.building.operands import as_tensor
from pir.core.building.transactions import atomic
from pir.core.building.value import Tensor
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import TensorType
from pir.dialects import pd_op
from pir.frontend.capture.arguments import is_numeric
from pir.frontend.trees import flatten_only


def joined(tensors: Sequence[Tensor]) -> Tensor:
    return pd_op.concat(tensors, None)


def split_like(vector: Tensor, likes: Sequence[Any]) -> list[Tensor]:
    """The inverse of `joined`, into copies of these shapes and dtypes."""
    spans = pairwise(accumulate((x.size for x in likes), initial=0))
    return [
        pd_op.cast(vector[slice(*span)].reshape(x.shape), x.dtype) for span, x in zip(spans, likes)
    ]


@atomic
def ravel_tree(tree: Any) -> tuple[Tensor, Callable[[Tensor], Any]]:
    """All the numbers of `tree` in one vector, and a function from such a vector to such a tree."""
    leaves, structure = flatten_only(tree, is_numeric)
    arrays = list(map(as_tensor, leaves))
    types = [TensorType(x.shape, x.dtype) for x in arrays]
    if not all(kind.is_static for kind in types):
        raise Error("ravel_tree needs arrays of static shape")
    size = sum(kind.size for kind in types)

    @atomic
    def unravel(vector: Tensor) -> Any:
        if (vector := as_tensor(vector)).shape != (size,):
            raise Error(f"expected a vector of size {size}, not shape {list(vector.shape)}")
        return structure.build(x if x.ndim else x[()] for x in split_like(vector, types))

    return joined(arrays or [pd_op.full(0, 0, float)]), unravel
