"""Parameters, and lists of values."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from xdsl.ir import Attribute

from pir.core.building.operands import as_array
from pir.core.building.value import Tensor, Value
from pir.core.definition import Attrs, OpDef, unpack
from pir.core.definition.inputs_outputs import Input, Output
from pir.core.diagnostics.errors import Error
from pir.core.ir.traits import Trait
from pir.core.ir.types import Array, TensorType, VectorType
from pir.core.operation import Op
from pir.core.support.dlpack import on_host
from pir.core.support.graphs import Flow


class Parameter(Input):
    """A value that a `Scope` keeps between runs. It starts as a copy of `array`."""

    def __call__(self, name: str, array: Any) -> Tensor:
        return self.build(name=name, value=as_array(on_host(array)))

    def infer(self, *, name: str, value: Array) -> TensorType:
        return TensorType(value.shape, value.dtype)


class SetParameter(Output):
    """Store `value` in the scope as `name` when the run ends, for later runs to read."""


class Combine(OpDef):
    """Several values as one list, for an op that takes a list."""

    def __call__(self, values: Sequence[Tensor]) -> Tensor:
        return self.build(*values)

    def infer(self, *values: TensorType) -> VectorType:
        return VectorType(values)

    def flows(self, op: Op) -> Iterable[Flow]:
        return ()  # the op that takes the list has its items as inputs


class Split(OpDef):
    """The values in a list."""

    traits = {Trait.INLINE_GRADIENT, Trait.MOVES_ELEMENTS}

    def __call__(self, values: Value) -> tuple[Tensor, ...]:
        return tuple(unpack(self.build(values)))

    def infer(self, *values: TensorType) -> Sequence[TensorType]:
        return values

    def result_types(self, types: Sequence[Attribute], attrs: Attrs) -> Sequence[Attribute]:
        if len(types) != 1 or not isinstance(types[0], VectorType):
            raise Error("its operand must be a list", hint="make one with builtin.combine")
        return types[0].data

    def rebuild(self, operands: Sequence[Value], attrs: Attrs) -> Tensor:
        return operands

    def flows(self, op: Op) -> Iterable[Flow]:
        return [([item], [result]) for item, result in zip(op.inputs, op.results)]

    def vjp(self, grads: Tensor) -> Tensor:
        return grads


parameter = Parameter("builtin.parameter")
set_parameter = SetParameter("builtin.set_parameter")
combine = Combine("builtin.combine")
split = Split("builtin.split")
