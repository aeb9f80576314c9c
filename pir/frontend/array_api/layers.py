"""Neural-network layers, computed so that no intermediate value overflows."""

from __future__ import annotations

from typing import Any

from pir.core.building.value import Tensor
from pir.dialects import pd_op
from pir.dialects.pd_op import fc

__all__ = ["cross_entropy", "fc", "layer_norm", "log_softmax", "logsumexp", "softmax"]


def softmax(x: Tensor, /, axis: Any = -1) -> Tensor:
    """`exp(x)`, scaled to sum to one along `axis`. An element of -inf gets exactly zero."""
    return pd_op.softmax(x, axis)


def log_softmax(x: Tensor, /, axis: Any = -1) -> Tensor:
    """`log(softmax(x))`, accurate also where the softmax is too small to hold."""
    return pd_op.log_softmax(x, axis)


def logsumexp(x: Tensor, /, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))` over `axis`; by default over all axes."""
    return pd_op.logsumexp(x, axis, keepdims)


def layer_norm(
    x: Tensor,
    /,
    scale: Tensor = None,
    bias: Tensor = None,
    *,
    axis: Any = -1,
    epsilon: float = 1e-5,
) -> Tensor:
    """`(x - mean) / sqrt(variance + epsilon)` over `axis`, then `* scale + bias` if given."""
    return pd_op.layer_norm(x, scale, bias, axis=axis, epsilon=epsilon)


def cross_entropy(logits: Tensor, labels: Tensor, /, axis: int = -1) -> Tensor:
    """The loss of each example, from `logits` whose classes lie along `axis`.

    Integer `labels` name one class each, and lack that axis. Float ones are probabilities.
    """
    return pd_op.cross_entropy(logits, labels, axis)
