"""The family of ops that work element by element on broadcast operands."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from pir.core.building.value import Tensor, Value, handles
from pir.core.definition import (
    Attrs,
    Emitter,
    Namespace,
    NativeTensor,
    Operand,
    Rule,
    unpack,
)
from pir.core.definition.op_def import SafeOperands
from pir.core.definition.signature import positional_names
from pir.core.diagnostics.errors import Error
from pir.core.ir.registry import lookup
from pir.core.ir.traits import Trait
from pir.core.ir.types import BOOL, Array, DType, Shape, TensorType, complex_dtype, working_dtype
from pir.core.operation import Op
from pir.dialects.pd_op.elementwise.array_namespace import array_math
from pir.dialects.pd_op.shape.creation import zeros_like
from pir.dialects.pd_op.support.batching import Broadcasting
from pir.dialects.pd_op.support.promotion import (
    as_operand,
    common_dtype,
    convert,
    kind_of,
    ufunc_dtypes,
)
from pir.dialects.pd_op.support.shape_rules import broadcast_shapes


class Elementwise(Broadcasting):
    """Declare `scalar` and `partials`; types, kernels, gradients and native code follow.

    scalar(m, *operands, **attrs)
        One element of the result. `m` has NumPy's functions, and SciPy's `erf`, `erfc` and `expit`.
        Unless the op is a `ufunc`, this is the array kernel too.
    partials(..., **attrs)
        The derivative by each operand, or None. It names those of the operands, and `out`, that
        it needs. A slope that is only ever 0 or 1 may be a bool tensor. If the op `SELECTS`, its
        slopes are finite, and an operand is ignored where its slope is 0.
    """

    scalar: Rule
    partials: Rule | None = None
    #: The ufunc whose dtype rule this op follows, if not its own `ufunc`. With neither, operands
    #: and result share one dtype.
    typed_like: ClassVar[np.ufunc | None] = None

    traits = {Trait.ELEMENTWISE, Trait.FUSABLE}

    def __init__(self, name: str) -> None:
        if self.partials is None and type(self).vjp is Elementwise.vjp:
            vars(self)["vjp"] = None
        ufunc = self.ufunc if type(self).kernel is Elementwise.kernel else None
        if ufunc and "D" * ufunc.nin + "->D" in ufunc.types:
            self.native_on_pairs = self._call_ufunc
        self.__name__ = name.partition(".")[2]  # it stands in for a function, as a ufunc does
        super().__init__(name)

    def declared_parameters(self) -> Iterable[inspect.Parameter]:
        return list(inspect.signature(self.scalar).parameters.values())[1:]

    def dtypes(self, *operands: Tensor, **attrs: Any) -> Sequence[DType]:
        """The dtype that each operand is converted to, then that of the result."""
        if rule := self.typed_like or self.ufunc:
            return ufunc_dtypes(rule, *map(kind_of, operands))
        return [common_dtype(*operands)] * (len(operands) + 1)

    def __call__(self, *arguments: Any, **attrs: Any) -> Tensor:
        operands, bound = self.bind(arguments, attrs)
        operands = [as_operand(x) for x in operands]
        return self.build(*map(convert, operands, self.dtypes(*operands, **bound)), **bound)

    def infer(self, *operands: TensorType, **attrs: Any) -> TensorType:
        *expected, result = self.dtypes(*operands, **attrs)
        if [x.dtype for x in operands] != expected:
            raise Error(f"its operands must be cast to {', '.join(map(str, expected))}")
        return TensorType(broadcast_shapes(*(x.shape for x in operands)), result)

    def kernel(self, xp: Namespace, *arrays: Array, **attrs: Any) -> Tensor:
        if self.ufunc:
            return getattr(xp, self.ufunc.__name__)(*arrays)
        result = self.scalar(array_math(xp), *arrays, **attrs)
        return result.copy() if any(result is x for x in arrays) else result

    def bound_kernel(self, xp: Namespace, attrs: Attrs) -> Callable[..., Any]:
        if self.ufunc and type(self).kernel is Elementwise.kernel:
            ufunc: Callable[..., Any] = getattr(xp, self.ufunc.__name__)
            return ufunc
        return super().bound_kernel(xp, attrs)

    def native_shape(self, g: Emitter, *operands: NativeTensor, **attrs: Any) -> Shape:
        return g.sizes.broadcast(*(x.shape for x in operands))

    def native(
        self, g: Emitter, result: TensorType, *operands: NativeTensor, **attrs: Any
    ) -> NativeTensor:
        return g.map(result, partial(self.scalar, **attrs), *operands)

    def _call_ufunc(self, g: Emitter, result: TensorType, *operands: NativeTensor) -> Any:
        """For a complex function that has no formula on real parts."""
        pairs = [*(g.contiguous(x.broadcast_to(result.shape)) for x in operands), g.output()]
        letter, shape = complex_dtype(result.dtype).char, (result.size // 2, 2)
        types = f"{letter * len(operands)}->{letter}"
        g.call_gufunc(self.ufunc, types, *(g.contiguous(g.reshape(x, shape)) for x in pairs))
        return pairs[-1]

    @cached_property
    def _partials_read(self) -> tuple[str, ...]:
        assert self.partials is not None
        return positional_names(inspect.signature(self.partials))

    @cached_property
    def vjp_parameters(self) -> tuple[str, ...]:
        if self.partials is None:
            return super().vjp_parameters
        if len(self.operand_names) == 1:
            return self._partials_read
        # Each operand's shape is needed to undo its broadcast.
        return self.operand_names + (("out",) if "out" in self._partials_read else ())

    def slopes(self, forward: dict[str, Tensor], attrs: Attrs) -> Sequence[Tensor | None]:
        assert self.partials is not None
        return unpack(self.partials(*(forward[name] for name in self._partials_read), **attrs))

    def vjp(self, grad: Value, *values: Any, **attrs: Any) -> Any:
        forward = dict(zip(self.vjp_reads, values))
        grads = [self._chain(grad, slope) for slope in self.slopes(forward, attrs)]
        if len(self.operand_names) == 1:
            return grads
        reduce_as = lookup("pd_op.reduce_as")
        operands = (forward[name] for name in self.operand_names)
        return [None if g is None else reduce_as(g, x) for g, x in zip(grads, operands)]

    def _chain(self, grad: Tensor, slope: Tensor | None) -> Tensor | None:
        """`grad * slope`."""
        where = lookup("pd_op.where")
        if slope is None:
            return None
        if isinstance(slope, int | float) and slope in (1, 0, -1):
            return grad if slope == 1 else -grad if slope else zeros_like(grad)
        if getattr(slope, "dtype", None) is BOOL:
            return where(slope, grad, 0)
        return where(slope != 0, grad * slope, 0) if self.has(Trait.SELECTS) else grad * slope

    def picked(self, op: Op) -> Sequence[Tensor | None]:
        forward = dict(zip((*self.operand_names, "out"), handles([*op.inputs, *op.results])))
        return [convert(slope, BOOL) for slope in self.slopes(forward, op.attrs)]

    def live_operands(self, op: Op, live: Value) -> Sequence[Tensor | None]:
        return [live] * len(op.inputs)

    def needs_mask(self, op: Op) -> bool:
        return not self.has(Trait.SELECTS) and (self.partials is None or bool(self._partials_read))


class Unary(Elementwise):
    """A ufunc of one operand that scalar formulas have under the same name."""

    ufunc: ClassVar[np.ufunc]

    def scalar(self, m: Namespace, x: Operand) -> Operand:
        return getattr(m, self.ufunc.__name__)(x)


class Binary(Elementwise):
    """A ufunc of two operands that scalar formulas have under the same name."""

    ufunc: ClassVar[np.ufunc]

    def scalar(self, m: Namespace, x: Operand, y: Operand) -> Operand:
        return getattr(m, self.ufunc.__name__)(x, y)


class CheapUnary(Unary):
    traits = {Trait.CHEAP}


class CheapBinary(Binary):
    traits = {Trait.CHEAP}


class FloatFormula(Elementwise):
    """A function of floats that NumPy has no ufunc for. Its attributes are numbers."""

    typed_like = np.exp

    def infer(self, *operands: TensorType, **attrs: Any) -> TensorType:
        require_numbers(attrs)
        return super().infer(*operands, **attrs)

    def kernel(self, xp: Namespace, *arrays: Array, **attrs: Any) -> Tensor:
        if (working := working_dtype(dtype := arrays[0].dtype)) != dtype:  # round once, as a ufunc
            return self.kernel(xp, *(x.astype(working) for x in arrays), **attrs).astype(dtype)
        return super().kernel(xp, *arrays, **attrs)


class Check(Elementwise):
    """Its `scalar` calls `m.require(holds, error)`, and passes on its first operand."""

    traits = {Trait.CAN_RAISE}

    def kernel(self, xp: Namespace, *arrays: Array, **attrs: Any) -> Tensor:
        return super().kernel(xp, *xp.broadcast_arrays(*arrays), **attrs)

    def safe_operands(self, op: Op) -> SafeOperands:
        """Zero, then ones. They are bools, which take on the dtype of any operand."""
        return {0: lambda: False} | dict.fromkeys(range(1, len(op.operands)), lambda: True)


def require_numbers(attrs: Attrs) -> None:
    for name, value in attrs.items():
        if not isinstance(value, int | float):
            raise Error(f"`{name}` must be a Python number, not {value!r:.60}")
