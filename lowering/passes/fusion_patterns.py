"""Rewrites to forms that the code generator can fuse or share, though they are no simpler.

%p = matmul(%column, %row)    ->    %p = multiply(%column, %row)
"""

from __future__ import annotations

from pir.core.building.value import Tensor, Value
from pir.core.rewrite.greedy_driver import PatternSet
from pir.core.rewrite.pattern import rewrite
from pir.core.rewrite.terms import Var, op
from pir.dialects import pd_op
from pir.dialects.pd_op.indexing.masks import MISFIT

X, Y = Var("x"), Var("y")


@rewrite(op.matmul(X, Y))
def outer_product(x: Value, y: Value) -> Tensor:
    """A matrix product is a sum that starts from zero, so it is never -0.0."""
    if not (min(x.ndim, y.ndim) > 1 and x.shape[-1] == y.shape[-2] == 1):
        return None
    return x * y + 0.0 if x.type.is_inexact else x * y


@rewrite(op.nonzero(op.reshape_as(X, Y).shared()))
def check_mask_aside(x: Value, y: Value) -> Tensor:
    """A mask that selects from several arrays is then searched once."""
    if not x.ndim == y.ndim == 1:
        return None
    pd_op.check_sizes(x, y, 0, MISFIT)
    return pd_op.nonzero(x)


@rewrite(op.index_put(X, Y, key="..."))
def overwrite_whole(x: Value, y: Value) -> Tensor:
    """As `out=` and `+=` do, for sizes that are not static."""
    return pd_op.expand_as(y, x) if y.ndim <= x.ndim else None


FOR_FUSION = PatternSet(outer_product, check_mask_aside, overwrite_whole)
