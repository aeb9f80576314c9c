"""Running sums and products, and the product, whose derivative is made of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pir.core.building.value import Tensor, Value
from pir.core.definition import Emitter, Namespace, NativeTensor, Operand, Rule
from pir.core.diagnostics.errors import Error
from pir.core.ir.traits import Trait
from pir.core.ir.types import Array, DType, Shape, TensorType, as_dtype, working_dtype
from pir.core.operation import Op
from pir.dialects.pd_op.elementwise import arithmetic
from pir.dialects.pd_op.indexing.read_write import index_put
from pir.dialects.pd_op.indexing.take_and_tile import with_axis
from pir.dialects.pd_op.reduction.reductions import Reduction, restore_axes, sum
from pir.dialects.pd_op.shape.creation import full_like
from pir.dialects.pd_op.shape.joining import along
from pir.dialects.pd_op.shape.layout import Axes, expand_as
from pir.dialects.pd_op.support.batching import AlongAxis
from pir.dialects.pd_op.support.promotion import convert
from pir.dialects.pd_op.support.shape_rules import require_axes, require_one_dtype, shapes_agree

_MAX_UNROLLED = 12


def shifted(x: Tensor, axis: int, reverse: bool, first: float) -> Tensor:
    """Each element replaced by the one that a scan visits just before it."""
    later, earlier = (slice(-1), slice(1, None)) if reverse else (slice(1, None), slice(-1))
    return index_put(full_like(x, first), along(axis, later), x[along(axis, earlier)])


class Scan(AlongAxis):
    """Carries a state along `axis`. Declare its `start`, and `step(m, state, *elements)`.

    `scan(xp, *arrays, axis)` does the same for whole arrays, from first to last.
    """

    start: float
    step: Rule
    scan: Rule

    def kernel(self, xp: Namespace, *arrays: Array, axis: int, reverse: bool) -> Tensor:
        order, dtype = along(axis, slice(None, None, -1 if reverse else 1)), arrays[0].dtype
        lines = (x[order].astype(working_dtype(dtype), copy=False) for x in arrays)
        return xp.ascontiguousarray(self.scan(xp, *lines, axis)[order], dtype)

    def native_shape(self, g: Emitter, *operands: NativeTensor, **attrs: Any) -> Shape:
        return tuple(g.sizes.equal(*sizes) for sizes in zip(*(x.shape for x in operands)))

    def native(
        self, g: Emitter, result: TensorType, *operands: NativeTensor, axis: int, reverse: bool
    ) -> NativeTensor:
        out, dtype = g.output(), working_dtype(result.dtype)
        before, (size, *after) = result.shape[:axis], result.shape[axis:]

        def line(where: Any) -> None:
            state = g.variable(self.start, dtype)

            def visit(count: Operand) -> None:
                at = [*where[:axis], size - 1 - count if reverse else count, *where[axis + 1 :]]
                elements = (x.load(at).astype(dtype) for x in operands)
                state.set(self.step(g.m, state.get(), *elements))
                out.store(at, state.get())

            if not result.is_static or result.size > _MAX_UNROLLED:
                g.loop(0, size, visit)
            else:
                for count in range(size):
                    visit(count)

        if result.size:
            g.each((*before, 1, *after), line, dtype if {*after} - {1} else None)
        return out

    def live_operands(self, op: Op, live: Value) -> Sequence[Tensor | None]:
        live = expand_as(live, Value.of(op.results[0]))
        return [cumsum(live, op.attrs["axis"], reverse=not op.attrs["reverse"])] * len(op.inputs)

    def needs_mask(self, op: Op) -> bool:
        return self is not cumsum


class Cumulative(Scan):
    def __call__(
        self, x: Tensor, axis: int | None = None, *, dtype: Any = None, reverse: bool = False
    ) -> Tensor:
        x, axis = with_axis(x, axis)
        x = convert(x, sum.operand_dtype(x.dtype) if dtype is None else as_dtype(dtype))
        return self.build(x, axis=axis, reverse=bool(reverse))

    def infer(self, x: TensorType, *, axis: int, reverse: bool) -> TensorType:
        require_axes((axis,), x.ndim)
        return x


class Cumsum(Cumulative):
    """The running sum along `axis`; with None, of `x` flattened. Integers are summed in 64 bits."""

    traits = {Trait.LINEAR}
    start = -0.0

    def step(self, m: Namespace, total: Operand, x: Operand) -> Operand:
        return total + x

    def scan(self, xp: Namespace, x: Array, axis: int) -> Tensor:
        return x.cumsum(axis, x.dtype)

    def vjp(self, grad: Value, *, axis: int, reverse: bool) -> Tensor:
        return self(grad, axis, reverse=not reverse)


class Cumprod(Cumulative):
    """The running product along `axis`; with None, of `x` flattened."""

    traits = {Trait.COMPLEX}
    start = 1

    def step(self, m: Namespace, product: Operand, x: Operand) -> Operand:
        return product * x

    def scan(self, xp: Namespace, x: Array, axis: int) -> Tensor:
        return x.cumprod(axis, x.dtype)

    def vjp(self, grad: Value, x: Value, out: Value, *, axis: int, reverse: bool) -> Tensor:
        # Nothing is divided by `x`, which may be zero.
        b_grad = recurrence.backward(grad, x, axis, reverse)
        return b_grad * shifted(out, axis, reverse, 1)


class Recurrence(Scan):
    """`y[i] = a[i] * y[i - 1] + b[i]` along `axis`, from zero. A zero absorbs any factor."""

    traits = {Trait.COMPLEX}
    start = 0

    def infer(self, a: TensorType, b: TensorType, *, axis: int, reverse: bool = False) -> Any:
        require_one_dtype(a, b)
        require_axes((axis,), b.ndim)
        if not (b.is_inexact and shapes_agree(a.shape, b.shape)):
            raise Error("its operands must be floats of one shape")
        return b

    def step(self, m: Namespace, y: Operand, a: Operand, b: Operand) -> Operand:
        return arithmetic.absorbing_multiply.scalar(m, a, y) + b

    def scan(self, xp: Namespace, a: Array, b: Array, axis: int) -> Tensor:
        """Hillis-Steele: each round doubles the number of terms that an element includes."""
        times = arithmetic.absorbing_multiply.kernel
        a, b, reach = a.copy(), b.copy(), 1
        while reach < b.shape[axis]:
            later, earlier = along(axis, slice(reach, None)), along(axis, slice(-reach))
            b[later] += times(xp, a[later], b[earlier])
            a[later] = times(xp, a[later], a[earlier])
            reach *= 2
        return b

    def backward(self, grad: Tensor, a: Tensor, axis: int, reverse: bool) -> Tensor:
        """The gradient of `b`: the same recurrence from the other end."""
        return self(shifted(a, axis, not reverse, 0), grad, axis=axis, reverse=not reverse)

    def vjp(self, grad: Value, a: Value, out: Value, *, axis: int, reverse: bool) -> Any:
        b_grad = self.backward(grad, a, axis, reverse)
        return b_grad * shifted(out, axis, reverse, 0), b_grad


class Prod(Reduction):
    """The product over `axis`, in 64 bits for integers and bools. Its slope is right at zeros."""

    traits = {Trait.COMPLEX}
    combine = arithmetic.multiply

    def operand_dtype(self, dtype: DType) -> DType:
        return sum.operand_dtype(dtype)

    def identity(self, dtype: DType) -> float:
        return 1

    def vjp(self, grad: Value, x: Value, *, axis: Axes, keepdims: bool) -> Tensor:
        grad = restore_axes(grad, axis, keepdims)
        for k in axis:
            before, after = (shifted(cumprod(x, k, reverse=r), k, r, 1) for r in (False, True))
            grad = grad * (before * after)
            x = self(x, k, keepdims=True)
        return grad


cumsum = Cumsum("pd_op.cumsum")
cumprod = Cumprod("pd_op.cumprod")
recurrence = Recurrence("pd_op.recurrence")
prod = Prod("pd_op.prod")
