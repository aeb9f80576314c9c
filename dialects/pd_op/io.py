"""Feeds and fetches."""

from __future__ import annotations

from typing import Any

from pir.core.building.value import Tensor
from pir.core.definition.inputs_outputs import Input, Output
from pir.core.ir.traits import Trait
from pir.core.ir.types import DType, Shape, TensorType, as_dtype, as_ints


class Data(Input):
    """A value that each run is fed under `name`. A size of -1 or None is known only then."""

    def __call__(self, name: str, shape: Any, dtype: Any = "float32") -> Tensor:
        if isinstance(shape, list | tuple):
            shape = [-1 if size is None else size for size in shape]
        return self.build(name=name, shape=as_ints(shape, "sizes"), dtype=as_dtype(dtype))

    def infer(self, *, name: str, shape: Shape, dtype: DType) -> TensorType:
        return TensorType(shape, dtype)


class Fetch(Output):
    """Have each run return `value` under `name`."""

    traits = {Trait.COMPLEX}


data = Data("pd_op.data")
fetch = Fetch("pd_op.fetch")
