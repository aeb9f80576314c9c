"""The nonlinearities of neural networks."""

from __future__ import annotations

from typing import Any

import numpy as np

from pir.core.definition import Namespace, Operand
from pir.core.value import Tensor
from pir.dialects.pd_op.elementwise import Elementwise


class Sigmoid(Elementwise):
    """`1 / (1 + exp(-x))`."""

    typed_like = np.exp

    def scalar(self, m: Namespace, x: Operand) -> Operand:
        decay = m.exp(-m.abs(x))  # cannot overflow, and keeps the tail of small results
        return m.where(x < 0, decay, 1) / (1 + decay)

    def partials(self, out: Tensor) -> Any:
        return out * (1 - out)


sigmoid = Sigmoid("pd_op.sigmoid")
