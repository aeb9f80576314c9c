"""Taking complex numbers apart, and putting them together.

Inside the IR, the gradient `g` of a complex `z` means that the loss changes by `real(g * dz)`. So
the rules of holomorphic ops are those for real numbers, and only these ops need their own. Users
get the conjugate of `g`, which points uphill.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pir.core.building.value import Tensor, Value
from pir.core.definition import Namespace, OpDef, Operand
from pir.core.diagnostics.errors import Error
from pir.core.ir.registry import lookup
from pir.core.ir.traits import Trait
from pir.core.ir.types import FLOAT32, FLOAT64, Array, DType, TensorType, complex_dtype, real_dtype
from pir.core.operation import Op
from pir.dialects.pd_op.elementwise.base import CheapUnary, Elementwise
from pir.dialects.pd_op.support.batching import Batched
from pir.dialects.pd_op.support.promotion import common_dtype


class Rearrangement(Elementwise):
    traits = {Trait.CHEAP, Trait.COMPLEX}

    def needs_mask(self, op: Op) -> bool:
        return False


class Part(Rearrangement):
    def dtypes(self, *operands: Tensor, **attrs: Any) -> Sequence[DType]:
        dtype = complex_dtype(common_dtype(*operands))
        return dtype, real_dtype(dtype)

    def kernel(self, xp: Namespace, *arrays: Array, **attrs: Any) -> Tensor:
        return self.scalar(xp, *arrays).copy()


class Real(Part):
    """The real part of a complex number."""

    def scalar(self, m: Namespace, x: Operand) -> Operand:
        return x.real

    def vjp(self, grad: Value) -> Any:
        return complex(grad, 0)


class Imag(Part):
    """The imaginary part of a complex number."""

    def scalar(self, m: Namespace, x: Operand) -> Operand:
        return x.imag

    def vjp(self, grad: Value) -> Any:
        return complex(0, -grad)


class Conj(Rearrangement, CheapUnary):
    """The complex conjugate."""

    ufunc = np.conjugate

    def vjp(self, grad: Value) -> Any:
        return self(grad)


class Complex(Rearrangement):
    """`x + 1j * y`, exact even for infinities."""

    def dtypes(self, *operands: Tensor, **attrs: Any) -> Sequence[DType]:
        if (dtype := common_dtype(*operands, 1.0)).kind == "c":
            raise Error("the parts of a complex number must be real")
        part = real_dtype(whole := complex_dtype(dtype))
        return part, part, whole

    def scalar(self, m: Namespace, x: Operand, y: Operand) -> Operand:
        return m.complex(x, y)

    def vjp(self, grad: Value, x: Value, y: Value) -> Any:
        reduce_as = lookup("pd_op.reduce_as")
        return reduce_as(real(grad), x), reduce_as(-imag(grad), y)


class Reinterpretation(OpDef):
    traits = {Trait.COMPLEX, Trait.VIEW}

    def vmap(self, x: Batched) -> Tensor:
        return self(x.value)


class AsReal(Reinterpretation):
    """Complex numbers as pairs of floats, along a new last axis."""

    def infer(self, x: TensorType) -> TensorType:
        if not x.is_complex:
            raise Error("its operand must be complex")
        return TensorType((*x.shape, 2), real_dtype(x.dtype))

    def kernel(self, xp: Namespace, x: Array) -> Tensor:
        return xp.asarray(x)[..., None].view(real_dtype(x.dtype))

    def vjp(self, grad: Value) -> Tensor:
        return conj(as_complex(grad))


class AsComplex(Reinterpretation):
    """The pairs of floats along the last axis, as complex numbers."""

    def infer(self, x: TensorType) -> TensorType:
        if x.shape[-1:] not in ((2,), (-1,)) or x.dtype not in (FLOAT32, FLOAT64):
            raise Error("its operand must be float32 or float64, with a last axis of size 2")
        return TensorType(x.shape[:-1], complex_dtype(x.dtype))

    def kernel(self, xp: Namespace, x: Array) -> Tensor:
        return xp.ascontiguousarray(x).view(complex_dtype(x.dtype)).squeeze(-1)

    def vjp(self, grad: Value) -> Tensor:
        return as_real(conj(grad))


def conjugate(x: Tensor) -> Tensor:
    """Like `conj`, but it builds no op for real numbers."""
    return conj(x) if x.dtype.kind == "c" else x


def real_part(x: Tensor) -> Tensor:
    return real(x) if x.dtype.kind == "c" else x


real = Real("pd_op.real")
imag = Imag("pd_op.imag")
conj = Conj("pd_op.conj")
complex = Complex("pd_op.complex")
as_real = AsReal("pd_op.as_real")
as_complex = AsComplex("pd_op.as_complex")
