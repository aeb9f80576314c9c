"""Discrete Fourier transforms over the axes `axis`, with the `norm` of `numpy.fft`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.fft import _pocketfft_umath  # type: ignore[attr-defined]

from pir.core.building.value import Tensor, Value
from pir.core.definition import Emitter, Namespace, NativeMemory, NativeTensor, Operand
from pir.core.diagnostics.errors import Error
from pir.core.ir.traits import Trait
from pir.core.ir.types import (
    DYNAMIC,
    FLOAT32,
    FLOAT64,
    Array,
    Shape,
    TensorType,
    complex_dtype,
    real_dtype,
)
from pir.core.operation import Op
from pir.dialects.pd_op.elementwise.array_namespace import scipy_module
from pir.dialects.pd_op.elementwise.complex_numbers import conj
from pir.dialects.pd_op.elementwise.logic import where
from pir.dialects.pd_op.shape.layout import Axes
from pir.dialects.pd_op.shape.ranges import coordinates
from pir.dialects.pd_op.support.batching import AlongAxis
from pir.dialects.pd_op.support.promotion import convert
from pir.dialects.pd_op.support.shape_rules import normalise_axes

#: The norm that scales a transform as the given one scales the transform in the other direction.
OPPOSITE = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


class Transform(AlongAxis):
    traits = {Trait.COMPLEX}

    def check(self, x: TensorType, dtypes: Sequence[Any], axis: Axes, norm: str) -> None:
        if x.dtype not in dtypes:
            raise Error(f"its operand must be {' or '.join(np.dtype(x).name for x in dtypes)}")
        if not axis or normalise_axes(axis, x.ndim) != axis or 0 in (x.shape[k] for k in axis):
            raise Error(f"it needs one or more axes that have elements, not {list(axis)}")
        if norm not in OPPOSITE:
            raise Error(f"norm must be one of {', '.join(OPPOSITE)}, not {norm!r}")

    def passes(self, **attrs: Any) -> list[tuple[int, str]]:
        """Each axis in turn, with the name of NumPy's gufunc for it."""
        raise NotImplementedError

    def native_on_pairs(self, g: Emitter, result: TensorType, x: NativeTensor, **attrs: Any) -> Any:
        """A call back into Python would take several times as long as a short transform."""
        source, passes = g.contiguous(x), self.passes(**attrs)
        for turn, (axis, name) in enumerate(passes, start=1):
            shape = result.shape if name.startswith(("rfft", "irfft")) else source.shape
            target = g.output() if turn == len(passes) else g.scratch(shape, x.dtype)
            _transform_lines(g, target, source, axis, name, attrs["norm"])
            source = target
        return source

    def live_operands(self, op: Op, live: Value) -> Sequence[Tensor | None]:
        return [live.any(op.attrs["axis"], keepdims=True)]


def _transform_lines(
    g: Emitter, target: NativeMemory, source: NativeMemory, axis: int, name: str, norm: str
) -> None:
    real = source.dtype.char
    kinds = {"r": (real, real.upper()), "ir": (real.upper(), real)}.get(name.partition("fft")[0])
    given, made = kinds or (real.upper(), real.upper())
    size = (source if name.startswith("r") else target).shape[axis]
    if name == "rfft":
        name += "_n_odd" if size % 2 else "_n_even"
    norm = OPPOSITE[norm] if name.startswith("i") else norm
    scale = {"backward": 1, "ortho": 1 / math.sqrt(size), "forward": 1 / size}[norm]
    factor = g.shared(np.array(scale, source.dtype))
    # The gufunc loops over the last of the other axes, and this code over the rest.
    others = [k for k in range(source.ndim - given.isupper()) if k != axis]
    count = source.shape[others[-1]] if others else 1

    def lines(x: NativeMemory, where: Sequence[Operand]) -> NativeMemory:
        def place(index: Sequence[Operand]) -> list[Operand]:
            known = {**dict(zip(others, (*where, index[0]))), axis: index[1]}
            return [known.get(k, 0) for k in range(x.ndim)]

        return x.view((count, x.shape[axis]), place)

    def call(where: Sequence[Operand]) -> None:
        operands = lines(source, where), factor.broadcast_to((count,)), lines(target, where)
        g.call_gufunc(getattr(_pocketfft_umath, name), f"{given}{real}->{made}", *operands)

    if target.size:
        g.each(tuple(source.shape[k] for k in others[:-1]), call)


def _resized(x: TensorType, axis: int, size: int) -> Shape:
    return *x.shape[:axis], size, *x.shape[axis + 1 :]


def _multiplicity(half: Tensor, axis: int, size: int) -> Tensor:
    """How many of the `size` frequencies each of those in `half` stands for."""
    k = coordinates(half, axis)
    return convert(where((k == 0) | (2 * k == size), 1, 2), real_dtype(half.dtype))


class FftC2C(Transform):
    """The transform of complex numbers, or its `inverse`."""

    def infer(self, x: TensorType, *, axis: Axes, norm: str, inverse: bool) -> TensorType:
        self.check(x, (np.complex64, np.complex128), axis, norm)
        return x

    def kernel(self, xp: Namespace, x: Array, *, axis: Axes, norm: str, inverse: bool) -> Tensor:
        fft = scipy_module(xp, "fft")
        if len(axis) == 1:  # which takes half as long to call
            return (fft.ifft if inverse else fft.fft)(x, None, axis[0], norm)
        return (fft.ifftn if inverse else fft.fftn)(x, None, axis, norm)

    def passes(self, **attrs: Any) -> list[tuple[int, str]]:
        return [(k, "ifft" if attrs["inverse"] else "fft") for k in attrs["axis"][::-1]]

    def vjp(self, grad: Value, **attrs: Any) -> Tensor:
        return self(grad, **attrs)  # its matrix is symmetric


class FftR2C(Transform):
    """The transform of floats. Along the last of the axes, it leaves negative frequencies out."""

    def infer(self, x: TensorType, *, axis: Axes, norm: str) -> TensorType:
        self.check(x, (FLOAT32, FLOAT64), axis, norm)
        if (size := x.shape[axis[-1]]) == DYNAMIC:
            raise Error("the size of the last axis that it transforms must be static")
        return TensorType(_resized(x, axis[-1], size // 2 + 1), complex_dtype(x.dtype))

    def kernel(self, xp: Namespace, x: Array, *, axis: Axes, norm: str) -> Tensor:
        fft = scipy_module(xp, "fft")
        return fft.rfftn(x, None, axis, norm) if axis[1:] else fft.rfft(x, None, axis[0], norm)

    def passes(self, **attrs: Any) -> list[tuple[int, str]]:
        *others, last = attrs["axis"]
        return [(last, "rfft"), *((k, "fft") for k in others[::-1])]

    def vjp(self, grad: Value, x: Value, *, axis: Axes, norm: str) -> Tensor:
        size = x.shape[axis[-1]]
        shares = conj(grad) * (1 / _multiplicity(grad, axis[-1], size))
        return fft_c2r(shares, axis=axis, norm=OPPOSITE[norm], size=size)


class FftC2R(Transform):
    """The inverse of `fft_r2c`, with `size` elements along the last of the axes."""

    def infer(self, x: TensorType, *, axis: Axes, norm: str, size: int) -> TensorType:
        self.check(x, (np.complex64, np.complex128), axis, norm)
        if size < 1 or x.shape[axis[-1]] != size // 2 + 1:
            raise Error(f"{x.shape[axis[-1]]} frequencies do not give {size} points")
        return TensorType(_resized(x, axis[-1], size), real_dtype(x.dtype))

    def kernel(self, xp: Namespace, x: Array, *, axis: Axes, norm: str, size: int) -> Tensor:
        fft = scipy_module(xp, "fft")
        if len(axis) == 1:
            return fft.irfft(x, size, axis[0], norm)
        return fft.irfftn(x, [*(x.shape[k] for k in axis[:-1]), size], axis, norm)

    def passes(self, **attrs: Any) -> list[tuple[int, str]]:
        *others, last = attrs["axis"]
        return [*((k, "ifft") for k in others), (last, "irfft")]

    def vjp(self, grad: Value, *, axis: Axes, norm: str, size: int) -> Tensor:
        half = fft_r2c(grad, axis=axis, norm=OPPOSITE[norm])
        return conj(half) * _multiplicity(half, axis[-1], size)


fft_c2c = FftC2C("pd_op.fft_c2c")
fft_r2c = FftR2C("pd_op.fft_r2c")
fft_c2r = FftC2R("pd_op.fft_c2r")
