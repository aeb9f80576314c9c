"""Elementwise arithmetic."""

from __future__ import annotations

import cmath
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pir.core.building.value import Tensor, Value, handles
from pir.core.definition import Emitter, Namespace, NativeTensor, Operand
from pir.core.definition.composite import Composite
from pir.core.diagnostics.errors import Error
from pir.core.ir.registry import lookup
from pir.core.ir.traits import Trait
from pir.core.ir.types import FLOAT64, Array, DType, Shape, TensorType, VectorType
from pir.core.operation import Op
from pir.dialects.pd_op.elementwise.base import (
    Binary,
    CheapUnary,
    Elementwise,
    FloatFormula,
    require_numbers,
)
from pir.dialects.pd_op.support.batching import Batched
from pir.dialects.pd_op.support.constant_analysis import constant_of
from pir.dialects.pd_op.support.promotion import common_dtype, promote
from pir.dialects.pd_op.support.shape_rules import shapes_agree


def _is_ordinary_constant(x: Value) -> bool:
    return bool(number := constant_of(x)) and cmath.isfinite(number)


class Add(Elementwise):
    """`x + y`."""

    ufunc = np.add
    traits = {Trait.CHEAP}

    def scalar(self, m: Namespace, x: Operand, y: Operand) -> Operand:
        return x + y

    def partials(self) -> Any:
        return 1, 1


class Subtract(Elementwise):
    """`x - y`."""

    ufunc = np.subtract
    traits = {Trait.CHEAP, Trait.INLINE_GRADIENT}

    def scalar(self, m: Namespace, x: Operand, y: Operand) -> Operand:
        return x - y

    def partials(self) -> Any:
        return 1, -1

    def vjp(self, grad: Value, *values: Value, **attrs: Any) -> Any:
        reduce_as = lookup("pd_op.reduce_as")
        return [scale(reduce_as(grad, x), slope) for x, slope in zip(values, self.partials())]


class Multiply(Elementwise):
    """`x * y`."""

    ufunc = np.multiply
    traits = {Trait.CHEAP}

    def scalar(self, m: Namespace, x: Operand, y: Operand) -> Operand:
        return x * y

    def partials(self, x: Value, y: Value) -> Any:
        return y, x

    def needs_mask(self, op: Op) -> bool:
        return not any(map(_is_ordinary_constant, handles(op.operands)))


class AbsorbingMultiply(Multiply):
    """`x * y`, but zero wherever either is zero, even against NaN or infinity.

    For formulas whose limit is zero there, such as `p * log(p)`.
    """

    ufunc = None  # type: ignore[assignment]
    typed_like = np.multiply
    traits = {Trait.COMPLEX, Trait.SELECTS}

    def scalar(self, m: Namespace, x: Operand, y: Operand) -> Operand:
        return m.where((x == 0) | (y == 0), 0, x * y)

    def kernel(self, xp: Namespace, *arrays: Array, **attrs: Any) -> Tensor:
        if xp is not np:  # the test below would synchronise with the GPU
            return self.scalar(xp, *arrays)
        product = arrays[0] * arrays[1]
        total = product.sum() if product.ndim else product
        return product if total == total else self.scalar(xp, *arrays)  # they differ only at NaN

    def picked(self, op: Op) -> Sequence[Tensor | None]:
        x, y = handles(op.operands)
        return np.isfinite(x) | (y != 0), np.isfinite(y) | (x != 0)

    def vjp(self, grad: Value, *values: Value, **attrs: Any) -> Any:
        return multiply.vjp(grad, *values)


class Divide(Elementwise):
    """`x / y`."""

    ufunc = np.divide

    def scalar(self, m: Namespace, x: Operand, y: Operand) -> Operand:
        return x / y

    def partials(self, y: Value, out: Value) -> Any:
        return 1 / y, -out / y

    def needs_mask(self, op: Op) -> bool:
        return not _is_ordinary_constant(Value.of(op.operands[1]))


class Negative(Elementwise):
    """`-x`."""

    ufunc = np.negative
    traits = {Trait.CHEAP}

    def scalar(self, m: Namespace, x: Operand) -> Operand:
        return -x

    def partials(self) -> Any:
        return -1


class Positive(CheapUnary):
    """`+x`."""

    ufunc = np.positive

    def partials(self) -> Any:
        return 1


class Square(CheapUnary):
    """`x * x`."""

    ufunc = np.square

    def partials(self, x: Value) -> Any:
        return x + x


class Reciprocal(Elementwise):
    """`1 / x`, in the dtype of `x`."""

    ufunc = np.reciprocal

    def scalar(self, m: Namespace, x: Operand) -> Operand:
        return 1 / (x if x.dtype.kind in "fc" else x.astype(FLOAT64))

    def partials(self, out: Value) -> Any:
        return -out * out


class Scale(Composite):
    """`x * scale + bias`, or `(x + bias) * scale`, in the dtype of `x`."""

    traits = {Trait.CHEAP, Trait.COMPLEX, Trait.INLINE_GRADIENT}

    def expand(
        self, x: Tensor, *, scale: float = 1.0, bias: float = 0.0, bias_after_scale: bool = True
    ) -> Tensor:
        require_numbers({"scale": scale, "bias": bias})
        if x.dtype.kind not in "fc":
            if x.dtype.kind == "b" or scale % 1 or bias % 1:
                raise Error(f"the result would not be {x.dtype}", hint="convert x with astype")
            scale, bias = int(scale), int(bias)
        if bias and not bias_after_scale:
            x = add(x, bias)
        if scale == 1:
            x = lookup("pd_op.assign")(x)
        else:
            x = negative(x) if scale == -1 else multiply(x, scale)
        return add(x, bias) if bias and bias_after_scale else x

    def vjp(self, grad: Value, *, scale: float, **attrs: Any) -> Any:
        return self(grad, scale)

    def live_operands(self, op: Op, live: Value) -> Sequence[Tensor | None]:
        return [live]

    def needs_mask(self, op: Op) -> bool:
        return not math.isfinite(op.attrs["scale"])


class Lerp(FloatFormula):
    """`x + (y - x) * weight`."""

    traits = {Trait.CHEAP, Trait.COMPLEX}

    def dtypes(self, *operands: Tensor, **attrs: Any) -> Sequence[DType]:
        return [common_dtype(*operands, 1.0)] * 4

    def scalar(self, m: Namespace, x: Operand, y: Operand, weight: Operand) -> Operand:
        return x + (y - x) * weight

    def partials(self, x: Value, y: Value, weight: Value) -> Any:
        return 1 - weight, weight, y - x


class Extremum(Binary):
    """One of two operands. At a tie they share the gradient equally, and a NaN takes it all."""

    traits = {Trait.CHEAP, Trait.SELECTS}

    def shares(self, wins: Tensor, ties: Tensor, dtype: DType) -> Any:
        share = wins.astype(dtype) + 0.5 * ties.astype(dtype)
        return share, 1 - share


class Maximum(Extremum):
    """The greater of `x` and `y`; NaN if either is."""

    ufunc = np.maximum

    def partials(self, x: Value, y: Value) -> Any:
        return self.shares((x > y) | (x != x), x == y, x.dtype)


class Minimum(Extremum):
    """The lesser of `x` and `y`; NaN if either is."""

    ufunc = np.minimum

    def partials(self, x: Value, y: Value) -> Any:
        return self.shares((x < y) | (x != x), x == y, x.dtype)


class AddN(Elementwise):
    """The sum of a list of tensors of one shape."""

    traits = {Trait.CHEAP, Trait.INLINE_GRADIENT, Trait.LINEAR}

    def __call__(self, values: Any) -> Tensor:
        if isinstance(values, Value) and isinstance(values.ssa.type, VectorType):
            return self.build(values)
        return self.build(*promote(*values))

    def infer(self, *operands: TensorType, **attrs: Any) -> TensorType:
        result = super().infer(*operands)
        self._require_shape(result.shape, operands)
        return result

    def _require_shape(self, shape: Shape, terms: Sequence[Any]) -> None:
        if not all(shapes_agree(x.shape, shape) for x in terms):
            raise Error("its operands must have one shape", hint="to broadcast, use add")

    def scalar(self, m: Namespace, *values: Operand) -> Operand:
        return functools.reduce(m.accumulate, values)

    def kernel(self, xp: Namespace, *arrays: Array, out: Tensor = None, **attrs: Any) -> Tensor:
        total, *terms = arrays
        self._require_shape(total.shape, terms)
        for term in terms:
            total = xp.add(total, term, out=out)
            out = total if total.ndim else None
        return total if terms else total.copy()

    def native_shape(self, g: Emitter, *operands: NativeTensor, **attrs: Any) -> Shape:
        return tuple(g.sizes.equal(*sizes) for sizes in zip(*(x.shape for x in operands)))

    def vjp(self, grad: Value, *values: Value, **attrs: Any) -> Any:
        return [grad for _ in values]

    def needs_mask(self, op: Op) -> bool:
        return False

    def vmap(self, *operands: Batched, **attrs: Any) -> Tensor:
        return self.build(*(x.stacked() for x in operands))


add = Add("pd_op.add")
subtract = Subtract("pd_op.subtract")
multiply = Multiply("pd_op.multiply")
absorbing_multiply = AbsorbingMultiply("pd_op.absorbing_multiply")
divide = Divide("pd_op.divide")
negative = Negative("pd_op.negative")
positive = Positive("pd_op.positive")
square = Square("pd_op.square")
reciprocal = Reciprocal("pd_op.reciprocal")
scale = Scale("pd_op.scale")
lerp = Lerp("pd_op.lerp")
maximum = Maximum("pd_op.maximum")
minimum = Minimum("pd_op.minimum")
add_n = AddN("pd_op.add_n")

#: These are functions of `pir` too.
__all__ = [
    "add", "divide", "maximum", "minimum", "multiply", "negative", "positive", "reciprocal",
    "square", "subtract",
]  # fmt: skip
