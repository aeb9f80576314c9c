"""Elementwise arithmetic."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from pir.core.definition import Namespace, Operand
from pir.core.errors import Error
from pir.core.operation import Op
from pir.core.types import Array, DType, TensorType, VectorType, tensor_type
from pir.core.value import Tensor, Value
from pir.dialects.pd_op.elementwise import Elementwise
from pir.dialects.pd_op.promotion import promote
from pir.dialects.pd_op.shapes import sizes_agree


class Add(Elementwise):
    """`x + y`."""

    ufunc, is_cheap = np.add, True

    def scalar(self, m: Namespace, x: Operand, y: Operand) -> Operand:
        return x + y

    def partials(self) -> Any:
        return 1, 1


class Subtract(Elementwise):
    """`x - y`."""

    ufunc, is_cheap = np.subtract, True

    def scalar(self, m: Namespace, x: Operand, y: Operand) -> Operand:
        return x - y

    def partials(self) -> Any:
        return 1, -1


class Multiply(Elementwise):
    """`x * y`."""

    ufunc, is_cheap = np.multiply, True

    def scalar(self, m: Namespace, x: Operand, y: Operand) -> Operand:
        return x * y

    def partials(self, x: Tensor, y: Tensor) -> Any:
        return y, x


class AbsorbingMultiply(Multiply):
    """`x * y`, but zero wherever either is zero, even against NaN or infinity.

    The chain rule multiplies with it, so that lanes which `where` left out stay out.
    """

    ufunc, typed_like = None, np.multiply  # type: ignore[assignment]

    def scalar(self, m: Namespace, x: Operand, y: Operand) -> Operand:
        return m.where((x == 0) | (y == 0), 0, x * y)

    def kernel(self, xp: Namespace, *arrays: Array, **attrs: Any) -> Tensor:
        product = arrays[0] * arrays[1]
        total = product.sum() if product.ndim else product
        return product if total == total else self.scalar(xp, *arrays)  # they differ only at NaN


class Divide(Elementwise):
    """`x / y`."""

    ufunc = np.divide

    def scalar(self, m: Namespace, x: Operand, y: Operand) -> Operand:
        return x / y

    def partials(self, y: Tensor, out: Tensor) -> Any:
        return 1 / y, -out / y


def _divmod(m: Namespace, x: Operand, y: Operand) -> tuple[Operand, Operand]:
    """NumPy's: the quotient rounds down, and the remainder has the sign of `y`."""
    rest = m.fmod(x, y)
    overshoots = (rest != 0) & ((rest < 0) != (y < 0))
    remainder = m.where(overshoots, rest + y, rest)
    if x.dtype.kind != "f":
        quotient = m.truncated_divide(x, y)
        return m.where(overshoots, quotient - 1, quotient), remainder
    near = (x - rest) / y
    near = m.where(overshoots, near - 1, near)
    whole = m.where(near - m.floor(near) > 0.5, m.floor(near) + 1, m.floor(near))
    quotient = m.where(y == 0, x / y, m.where(near == 0, m.copysign(0, x / y), whole))
    return quotient, m.where(rest == 0, m.copysign(0, y), remainder)


class FloorDivide(Elementwise):
    """`x // y`. An integer divided by zero is zero."""

    ufunc, differentiable = np.floor_divide, False

    def scalar(self, m: Namespace, x: Operand, y: Operand) -> Operand:
        return _divmod(m, x, y)[0]


class Remainder(Elementwise):
    """`x % y`, with the sign of `y`."""

    ufunc = np.remainder

    def scalar(self, m: Namespace, x: Operand, y: Operand) -> Operand:
        return _divmod(m, x, y)[1]

    def partials(self, x: Tensor, y: Tensor) -> Any:
        return 1, -(x // y)


class Negative(Elementwise):
    """`-x`."""

    ufunc, is_cheap = np.negative, True

    def scalar(self, m: Namespace, x: Operand) -> Operand:
        return -x

    def partials(self) -> Any:
        return -1


class Abs(Elementwise):
    """`|x|`. Its slope at zero is zero."""

    ufunc, is_cheap = np.absolute, True

    def scalar(self, m: Namespace, x: Operand) -> Operand:
        return m.abs(x)

    def partials(self, x: Tensor) -> Any:
        return sign(x)


class Sign(Elementwise):
    """-1, 0 or 1; NaN for NaN."""

    ufunc, is_cheap, differentiable = np.sign, True, False

    def scalar(self, m: Namespace, x: Operand) -> Operand:
        return m.where(x > 0, 1, m.where(x == 0, 0, m.where(x < 0, -1, x)))


class Extremum(Elementwise):
    """One of two operands. At a tie they share the gradient equally."""

    is_cheap = True

    def shares(self, wins: Tensor, ties: Tensor, dtype: DType) -> Any:
        share = wins.astype(dtype) + 0.5 * ties.astype(dtype)
        return share, 1 - share


class Maximum(Extremum):
    """The greater of `x` and `y`; NaN if either is."""

    ufunc = np.maximum

    def scalar(self, m: Namespace, x: Operand, y: Operand) -> Operand:
        return m.maximum(x, y)

    def partials(self, x: Tensor, y: Tensor) -> Any:
        return self.shares(x > y, x == y, x.dtype)


class Minimum(Extremum):
    """The lesser of `x` and `y`; NaN if either is."""

    ufunc = np.minimum

    def scalar(self, m: Namespace, x: Operand, y: Operand) -> Operand:
        return m.minimum(x, y)

    def partials(self, x: Tensor, y: Tensor) -> Any:
        return self.shares(x < y, x == y, x.dtype)


class AddN(Elementwise):
    """The sum of a list of tensors of one shape."""

    is_cheap, has_grad_op = True, False

    def __call__(self, values: Any) -> Tensor:
        if isinstance(values, Value) and isinstance(values.ssa.type, VectorType):
            return self.build(values)
        return self.build(*promote(*values))

    def infer(self, *operands: TensorType, **attrs: Any) -> TensorType:
        result = super().infer(*operands)
        for x in operands:
            if x.ndim != result.ndim or not all(map(sizes_agree, x.shape, result.shape)):
                raise Error("its operands must have one shape", hint="to broadcast, use add")
        return result

    def scalar(self, m: Namespace, *values: Operand) -> Operand:
        return functools.reduce(operator.add, values)

    def kernel(self, xp: Namespace, *arrays: Array, **attrs: Any) -> Tensor:
        if any(x.shape != arrays[0].shape for x in arrays):
            raise Error("its operands must have one shape", hint="to broadcast, use add")
        return super().kernel(xp, *arrays)

    def vjp(self, grad: Tensor, *values: Tensor, **attrs: Any) -> Any:
        return [grad for _ in values]


class Pow(Elementwise):
    """`x ** y`. For integers, a negative `y` is an error."""

    ufunc = np.power

    def can_raise(self, op: Op) -> bool:
        return tensor_type(op.results[0]).dtype.kind == "i"

    def scalar(self, m: Namespace, x: Operand, y: Operand) -> Operand:
        if y.dtype.kind == "i":
            m.require(y >= 0, lambda: Error("Integers to negative integer powers are not allowed."))
        return m.power(x, y)

    def partials(self, x: Tensor, y: Tensor, out: Tensor) -> Any:
        return absorbing_multiply(y, x ** (y - 1)), absorbing_multiply(out, np.log(x))


add = Add("pd_op.add")
subtract = Subtract("pd_op.subtract")
multiply = Multiply("pd_op.multiply")
absorbing_multiply = AbsorbingMultiply("pd_op.absorbing_multiply")
divide = Divide("pd_op.divide")
floor_divide = FloorDivide("pd_op.floor_divide")
remainder = Remainder("pd_op.remainder")
negative = Negative("pd_op.negative")
abs = Abs("pd_op.abs")
sign = Sign("pd_op.sign")
maximum = Maximum("pd_op.maximum")
minimum = Minimum("pd_op.minimum")
add_n = AddN("pd_op.add_n")
pow = Pow("pd_op.pow")
