"""The handle through which users and rules hold an SSA value."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any, NoReturn, TypeAlias, cast

import numpy as np
from xdsl.ir import SSAValue

from pir.core.building.counterparts import COUNTERPARTS, call_ufunc, counterpart_of, is_sparse
from pir.core.building.weak_scalar import PYTHON_NUMBERS, WeakScalar
from pir.core.diagnostics.errors import Error, TracedValueError
from pir.core.diagnostics.location import describe, is_users
from pir.core.diagnostics.tracebacks import public
from pir.core.ir.dynamic_sizes import for_user
from pir.core.ir.registry import lookup
from pir.core.ir.types import DYNAMIC, DType, Shape, TensorType
from pir.core.operation import Op, defining_op, producer
from pir.core.support.interception import thread

# A `Value` while a program is being built, and otherwise an array or a Python number.
Tensor: TypeAlias = Any

ANY_INTEGER = 2**63
_WEAK = frozenset({*PYTHON_NUMBERS, WeakScalar})


def is_weak(x: Tensor) -> bool:
    """Whether `x` stands for a Python number, which adopts the dtype of the array it meets."""
    return x.weak if isinstance(x, Value) else type(x) in _WEAK


def _operator(name: str, *, reflected: bool = False) -> Callable[..., Any]:
    @public
    def apply(*operands: Tensor) -> Tensor:
        if operands[-1] is None or isinstance(operands[-1], str):
            return NotImplemented
        operands = operands[::-1] if reflected else operands
        if name == "matmul" and any(map(is_sparse, operands)):
            return COUNTERPARTS["scipy.sparse.matmul"](*operands)
        if not all(map(is_weak, operands)):
            return lookup(f"pd_op.{name}")(*operands)
        result = cast(Any, lookup("pd_op.exact")).like_python(name, *operands)
        result.weak = True
        return result

    return apply


def _operators(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _operator(name), _operator(name, reflected=True)


def _method(name: str) -> Callable[..., Any]:
    @public
    def apply(self: Value, *arguments: Any, **attrs: Any) -> Tensor:
        return lookup(f"pd_op.{name}")(self, *arguments, **attrs)

    apply.__doc__ = f"`pd_op.{name}` of this value."
    return apply


def _like_numpy(function: Any) -> Callable[..., Any]:
    @public
    def apply(self: Value, *arguments: Any, **options: Any) -> Tensor:
        return function(self, *arguments, **options)

    apply.__doc__ = f"`numpy.{function.__name__}` of this value."
    return apply


def _reduction(name: str) -> Callable[..., Any]:
    @public
    def apply(self: Value, axis: Any = None, *others: Any, **options: Any) -> Tensor:
        # What follows `axis` by position is in NumPy's order, which is not that of the op.
        is_plain = not others and options.keys().isdisjoint(("initial", "where"))
        function = lookup(f"pd_op.{name}") if is_plain else getattr(np, name)
        return function(self, axis, *others, **options)

    apply.__doc__ = f"`numpy.{name}` of this value."
    return apply


class Value:
    """A value in a program. It has a type but no contents, and its operators build ops.

    `==` is elementwise, so each SSA value has exactly one handle, and maps go by identity.
    """

    __slots__ = ("bound", "ssa", "weak")
    ssa: SSAValue
    weak: bool
    #: For a Python integer, a magnitude that it is known not to exceed.
    bound: int

    @staticmethod
    def of(ssa: SSAValue) -> Value:
        handle: Value | None = vars(ssa).get("handle")
        if handle is None:
            handle = vars(ssa)["handle"] = Value()
            handle.ssa, handle.weak, handle.bound = ssa, False, ANY_INTEGER
        return handle

    @property
    def type(self) -> TensorType:
        return self.ssa.type  # type: ignore[return-value]  # only `cf` and `builtin` make others

    @property
    def op(self) -> Op | None:
        """The op that produces this value; None for an argument of a loop body."""
        return producer(self.ssa)

    @property
    def shape(self) -> Shape:
        kind = self.type
        is_plain = kind.is_static or not is_users(sys._getframe(1))
        return kind.shape if is_plain else tuple(map(for_user, kind.shape))

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return self.type.ndim

    @property
    def size(self) -> int:
        size = self.type.size
        return size if size >= 0 or not is_users(sys._getframe(1)) else for_user(size)

    @property
    def T(self) -> Tensor:
        return self.transpose()

    @property
    def mT(self) -> Tensor:
        return self.transpose(*range(self.ndim - 2), -1, -2)

    @property
    def real(self) -> Tensor:
        return self._as_weak(np.real(self))

    @property
    def imag(self) -> Tensor:
        return self._as_weak(np.imag(self))

    def conjugate(self) -> Tensor:
        return self._as_weak(np.conj(self))

    def _as_weak(self, result: Tensor) -> Tensor:
        result.weak = self.weak
        return result

    @property
    def device(self) -> str:
        """A program gets its place only when it is compiled."""
        return "cpu"

    def to_device(self, device: Any, /, *, stream: Any = None) -> Tensor:
        return sys.modules["pir"].asarray(self, device=device)

    @property
    def at(self) -> At:
        """`x.at[i].set(v)` and `x.at[i].add(v)` give an updated copy of `x`."""
        return At(self)

    def reshape(self, *shape: Any) -> Tensor:
        return lookup("pd_op.reshape")(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *perm: Any) -> Tensor:
        return lookup("pd_op.transpose")(self, perm[0] if len(perm) == 1 else perm or None)

    def astype(self, dtype: Any, *, copy: bool = True) -> Tensor:
        return lookup("pd_op.cast")(self, dtype)

    conj = conjugate
    copy = _method("assign")
    squeeze = _method("squeeze")
    sum, mean, max, min, any, all = map(_reduction, ("sum", "mean", "max", "min", "any", "all"))
    prod, var, std = map(_like_numpy, (np.prod, np.var, np.std))
    cumsum, cumprod = map(_like_numpy, (np.cumsum, np.cumprod))
    argmax, argmin, argsort = map(_like_numpy, (np.argmax, np.argmin, np.argsort))
    nonzero, searchsorted, take = map(_like_numpy, (np.nonzero, np.searchsorted, np.take))
    dot, diagonal, trace = map(_like_numpy, (np.dot, np.diagonal, np.trace))
    swapaxes, repeat, round = map(_like_numpy, (np.swapaxes, np.repeat, np.round))
    choose = _like_numpy(np.choose)
    flatten = ravel = _like_numpy(np.ravel)
    clip = _method("clip")

    __getitem__ = _method("index")
    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __truediv__, __rtruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__ = _operators("floor_divide")
    __mod__, __rmod__ = _operators("remainder")
    __pow__, __rpow__ = _operators("pow")
    __matmul__, __rmatmul__ = _operators("matmul")
    __and__, __rand__ = _operators("bitwise_and")
    __or__, __ror__ = _operators("bitwise_or")
    __xor__, __rxor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__ = _operators("bitwise_left_shift")
    __rshift__, __rrshift__ = _operators("bitwise_right_shift")
    __lt__, __gt__ = _operator("less_than"), _operator("greater_than")
    __le__, __ge__ = _operator("less_equal"), _operator("greater_equal")
    __eq__ = _operator("equal")
    __ne__ = _operator("not_equal")
    __neg__, __pos__ = _operator("negative"), _operator("assign")
    __abs__, __invert__ = _operator("abs"), _operator("bitwise_not")
    __hash__ = object.__hash__
    __pandas_priority__ = 10_000  # pandas leaves `series * value` to this class, which refuses it

    @public
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Tensor:
        return call_ufunc(ufunc, method, *inputs, **options)

    @public
    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if (counterpart := counterpart_of(function)) is None:
            raise TracedValueError(
                f"pir has no counterpart of {function.__module__}.{function.__name__}",
                hint="write it with pir's functions, or make it an op with pir.define_op",
            )
        return counterpart(*args, **kwargs)

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        """The functions that take this value: `pir` itself."""
        return sys.modules["pir"]

    def __copy__(self) -> Value:
        """A value never changes, so it is its own copy."""
        return self

    def __deepcopy__(self, memo: object) -> Value:
        return self

    def __divmod__(self, other: Tensor) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: Tensor) -> tuple[Tensor, Tensor]:
        return other // self, other % self

    def __round__(self, ndigits: int | None = None) -> Tensor:
        result = self.round().astype("int64") if ndigits is None else self.round(ndigits).copy()
        return self._as_weak(result)

    @public
    def __format__(self, spec: str) -> str:
        if spec:
            raise TracedValueError(
                "a traced value has no number to format yet",
                hint='write pir.debug.print("{:.3f}", x), or return it from the function',
            )
        return str(self)

    def __len__(self) -> int:
        if self.ndim == 0 or self.shape[0] == DYNAMIC:
            raise TracedValueError(f"a value of type {self.type} has no length to give to Python")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TracedValueError("values cannot be changed", hint="write `x = pir.at(x)[i].set(v)`")

    @public
    def __bool__(self) -> NoReturn:
        raise TracedValueError(
            "Python's `if`, `while`, `and`, `or` and `not` cannot test a traced value",
            "for `y = a if test else b`, write   y = pir.cond(test, lambda: a, lambda: b)",
            "for `while test(x): x = f(x)`, write   "
            "(x,) = pir.while_loop(test, lambda x: (f(x),), (x,))",
            hint="combine conditions with &, | and ~, and choose by element with pir.where",
        )

    @public
    def __index__(self) -> NoReturn:
        if thread.session:
            hint = "shapes, axes and counts must not depend on the elements of arrays"
            raise TracedValueError("a traced value cannot be used as a Python number", hint=hint)
        raise TracedValueError(
            "a traced value cannot be used as a Python number",
            "for `for i in range(n)`, write   pir.fori_loop(0, n, lambda i, x: (...,), (x,))",
            "for `items[i]`, write   pir.asarray(items)[i]",
            hint="to fix an argument while tracing, as a shape needs, list it in static_argnums",
        )

    __int__ = __float__ = __complex__ = item = __index__

    @public
    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TracedValueError(
            "a traced value cannot become a NumPy array",
            "for `array[i]`, write   pir.asarray(array)[i]",
            "for `array[i] = x`, write   array = pir.at(array)[i].set(x)",
            hint="use pir's functions on traced values, such as pir.asarray([a, b])",
        )

    def __repr__(self) -> str:
        source = defining_op(self.ssa)
        name = f"%{self.ssa.name_hint} = " if self.ssa.name_hint else ""
        place = f" at {describe(source.location)}" if source else ""
        return f"<{name}{self.op.name if self.op else 'loop argument'}: {self.type}{place}>"


class At:
    """`at(x)[key].set(value)`: a copy of `x` with that part changed.

    `add`, `multiply`, `max` and `min` combine it with `value`, once for each time an index occurs.
    """

    def __init__(self, x: Tensor, key: Any = ...) -> None:
        self._x, self._key = x, key

    def __getitem__(self, key: Any) -> At:
        if self._key is not ...:
            raise Error("`at` takes one subscript", hint="write at(x)[i, j] for at(x)[i][j]")
        return At(self._x, key)

    def set(self, value: Tensor) -> Tensor:
        return lookup("pd_op.index_put")(self._x, self._key, value)

    def add(self, value: Tensor) -> Tensor:
        return lookup("pd_op.index_add")(self._x, self._key, value)

    def multiply(self, value: Tensor) -> Tensor:
        return COUNTERPARTS["ufunc.at"](np.multiply, self._x, self._key, value)

    def max(self, value: Tensor) -> Tensor:
        return COUNTERPARTS["ufunc.at"](np.maximum, self._x, self._key, value)

    def min(self, value: Tensor) -> Tensor:
        return COUNTERPARTS["ufunc.at"](np.minimum, self._x, self._key, value)


def handles(values: Iterable[SSAValue]) -> list[Value]:
    return [Value.of(value) for value in values]
