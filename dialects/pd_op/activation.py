"""The nonlinearities of neural networks."""

from __future__ import annotations

from typing import Any

import numpy as np

from pir.core.definition import Namespace, Operand
from pir.core.types import FLOAT16, Array
from pir.core.value import Tensor
from pir.dialects.pd_op.elementwise import Elementwise


class Sigmoid(Elementwise):
    """`1 / (1 + exp(-x))`."""

    typed_like = np.exp

    def scalar(self, m: Namespace, x: Operand) -> Operand:
        return m.expit(x)

    def kernel(self, xp: Namespace, *arrays: Array, **attrs: Any) -> Tensor:
        growth = xp.exp(xp.minimum(arrays[0], 11 if arrays[0].dtype == FLOAT16 else 40))
        return growth / (1 + growth)  # unlike the definition, this keeps subnormal results

    def partials(self, out: Tensor) -> Any:
        return out * (1 - out)


sigmoid = Sigmoid("pd_op.sigmoid")
