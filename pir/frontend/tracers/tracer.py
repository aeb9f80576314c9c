"""What a function gets in place of NumPy's arrays and of the numbers that are traced.

Unlike a `Value`, an `Array` can be written, and so can its views. Both classes pose to `isinstance`
as what they stand for, and pass every operation to the session as a call of NumPy's function.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, NoReturn, cast

import numpy as np

from pir.core.building.builder import current_builder
from pir.core.building.value import At, Value
from pir.core.diagnostics.errors import Error, TracedValueError
from pir.core.ir.types import DYNAMIC, DType, Shape
from pir.core.operation import suggest_name
from pir.core.support.interception import on_values, thread
from pir.dialects import pd_op
from pir.frontend.heap.regions import OUTER, Control, Region, Storage, Unknown
from pir.frontend.heap.views import Steps, Subscript, applied, holds_values, updated
from pir.frontend.tracers.session import current

#: Marks the place of a traced value in the text of a message.
FIELD = "\ue000"

ARITHMETIC = [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "lshift",
    "rshift",
]
ARITHMETIC += ["and", "or", "xor"]
_OTHERS = ["lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert", "getitem", "setitem"]
_PROPERTIES: dict[str, Callable[..., Any]] = {
    "T": np.transpose,
    "mT": np.matrix_transpose,
    "real": np.real,
    "imag": np.imag,
}


class ReadOnlyError(Error, ValueError):
    """NumPy would refuse it too."""


def refuse(unknown: Unknown) -> NoReturn:
    error = TracedValueError(unknown.problem, hint=unknown.hint)
    if error.where != unknown.where:
        error.details.append(f"that is noticed at {error.where}")
        error.where = unknown.where
    current().sources.give_way(unknown.controls, error)
    current().sources.final = error
    raise error


def plain_text(x: Any) -> Any:
    """`x`, unless it is a string with markers, whose real text Python would need."""
    if type(x) is str and FIELD in x:
        hint = "give the width and the precision as a format, as in f'{x:8.3f}'"
        error = TracedValueError("Python needs the text of a traced value", hint=hint)
        session = current()
        session.sources.require_static(
            [session.fields[int(k)][0] for k in x.split(FIELD)[1::2]], error
        )
    return x


def _calling(function: Callable[..., Any], *, reflected: bool = False) -> Any:
    return lambda *args, **kwargs: current().call(
        function, *(args[::-1] if reflected else args), **kwargs
    )


def _conversion(convert: Callable[[Any], Any], what: str, hint: str) -> Any:
    return lambda self: convert(self.constant(what, hint))


class Tracer:
    __slots__ = ("__weakref__",)
    is_tracer = True
    __pandas_priority__ = Value.__pandas_priority__

    @property
    def is_constant(self) -> bool:
        return False

    @property
    def static_shape(self) -> Shape:
        """With -1 for each size that is known only at run time."""
        raise NotImplementedError

    @property
    def dtype(self) -> DType:
        raise NotImplementedError

    def read(self) -> Value:
        raise NotImplementedError

    def suggest_name(self, name: str | None) -> None:
        """For the IR, the variable that holds it."""
        raise NotImplementedError

    def constant(self, what: str = "", hint: str | None = None) -> Any:
        """Its contents, for Python. If they are traced, this restarts the trace or raises."""
        error = TracedValueError(f"{what}, but it is known only when the program runs", hint=hint)
        current().sources.require_static([self.read()], error)

    @property
    def shape(self) -> tuple[Any, ...]:
        sizes = enumerate(self.static_shape)
        return tuple(self._count(axis) if size == DYNAMIC else size for axis, size in sizes)

    @property
    def size(self) -> Any:
        return self._count(None) if DYNAMIC in self.static_shape else math.prod(self.static_shape)

    @property
    def ndim(self) -> int:
        return len(self.static_shape)

    @on_values
    def _count(self, axis: int | None) -> Scalar:
        count = pd_op.numel(self.read(), axis)
        count.weak = True
        return Scalar(count)

    @property
    def at(self) -> At:
        return At(self)

    def __getattr__(self, name: str) -> Any:
        if name in ("real", "imag") and type(self) is Scalar:  # a Python number's are Python's
            return Scalar(on_values(getattr)(self.value, name))
        if name in _PROPERTIES:
            return current().call(_PROPERTIES[name], self)
        if name == "flat" and isinstance(self, Array):
            return Flat(self)
        if name in ("op", "type", "ssa"):
            return getattr(self.read(), name)
        if name in ("itemsize", "nbytes"):
            return self.dtype.itemsize * (self.size if name == "nbytes" else 1)
        if name.startswith("_") or not (hasattr(np.ndarray, name) or hasattr(self.__class__, name)):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        if not callable(method := getattr(np.ndarray, name, None)):
            return getattr(self.constant(f"`.{name}` needs the value of an array or number"), name)
        return _calling(method).__get__(self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return current().call(function, *inputs, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return current().call(function, *args, **kwargs)

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        return np if self.is_constant else sys.modules["pir"]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        hint = "use the functions of NumPy or pir on it, or make this an op with pir.define_op"
        return np.array(self.constant("a library needs the elements of a value", hint), dtype)

    __bool__ = _conversion(
        bool,
        "code that pir cannot convert tests a value",
        "that is a library, a generator, a `case`, or a function whose source is not available: "
        "write pir.cond or pir.while_loop there, or pir.where for each element",
    )
    _NUMBER = "Python needs the value of a number"
    __index__ = _conversion(
        operator.index,
        f"{_NUMBER}, as for a shape or an index into a list",
        "index an array instead, or compute the number from shapes and static arguments",
    )
    __int__, __float__, __complex__ = (
        _conversion(kind, "Python needs the value of a number", "use a function of NumPy or pir")
        for kind in (int, float, complex)
    )
    __round__, __divmod__ = _calling(round), _calling(divmod)
    __rdivmod__ = _calling(divmod, reflected=True)
    __copy__ = _calling(np.copy)

    def __deepcopy__(self, memo: object) -> Any:
        return self.__copy__()

    def __format__(self, spec: str) -> str:
        session, spec = current(), plain_text(spec)
        if self.is_constant or not session.is_in_message:
            hint = "format it inside the call of print, or in the raise statement"
            return format(self.constant("Python needs a value to make text of", hint), spec)
        return self._marker(f":{spec}")

    def _marker(self, form: str) -> str:
        (fields := current().fields).append((self.read(), form))
        return f"{FIELD}{len(fields) - 1}{FIELD}"

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        """For the user's code it is the value. For pir, and for a debugger, it is the op."""
        if thread.intercept and not self.is_constant:
            if current().is_in_message:
                return self._marker("" if type(self) is Scalar and self.value.weak else "!r")
            current().sources.try_static([self.read()], TracedValueError("repr needs a value"))
        return repr(self.constant() if self.is_constant else self.read())

    __getitem__: Any
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = cast(Any, None)  # they are set below
    __iter__: Any = None
    __hash__: Any = None


for _name in (*ARITHMETIC, *_OTHERS):
    setattr(Tracer, f"__{_name}__", _calling(getattr(operator, f"__{_name}__")))
for _name in ARITHMETIC:
    setattr(Tracer, f"__r{_name}__", _calling(getattr(operator, f"__{_name}__"), reflected=True))


class Scalar(Tracer):
    """A Python number if its value is `weak`, and otherwise one of NumPy's. It never changes."""

    __slots__ = ("value",)

    def __init__(self, value: Value) -> None:
        self.value = value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.dtype.type().item()) if self.value.weak else self.dtype.type

    @property
    def static_shape(self) -> Shape:
        return ()

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    def read(self) -> Value:
        return self.value

    def suggest_name(self, name: str | None) -> None:
        if not self.value.ssa.name_hint:
            suggest_name(self.value.ssa, name)

    def __copy__(self) -> Scalar:
        return self

    __hash__ = _conversion(
        hash, "Python needs the value of a number, as a key", "keep the table in an array"
    )


class Array(Tracer):
    """A storage, or a view of one. It stays constant until something traced is written to it."""

    __slots__ = ("_cached", "_shape", "steps", "storage")

    def __init__(self, storage: Storage, steps: Steps = (), value: Value | None = None) -> None:
        """The `value` of a view saves building its steps again."""
        self.storage, self.steps = storage, steps
        self._cached = None if value is None else current().region.values.get(storage), value
        self._shape: Shape
        if self.is_constant:
            self._shape = self.view_of_constant().shape
        else:
            self._shape = (self.read() if steps else storage).type.shape

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    @property
    def is_constant(self) -> bool:
        keys = (step.key for step in self.steps if isinstance(step, Subscript))
        return self.storage.is_constant and not any(map(holds_values, keys))

    @property
    def is_mutable_constant(self) -> bool:
        """Whether a write may go to NumPy's array itself, since no one else would notice."""
        session, storage = current(), self.storage
        if storage.is_outer:
            is_own = session.region is session.root and not session.is_repeated
            is_own &= storage.birth == OUTER
        else:
            is_own = not session.region.is_older(storage.birth)
        return is_own and self.is_constant and not storage.aliases

    @property
    def is_row_major(self) -> bool:
        return self.ndim < 2 or (
            self.storage.is_row_major and not any(hasattr(step, "perm") for step in self.steps)
        )

    @property
    def static_shape(self) -> Shape:
        return self._shape

    @property
    def dtype(self) -> DType:
        array = self.storage.array
        return self.storage.type.dtype if array is None else array.dtype

    def constant(self, what: str = "", hint: str | None = None) -> Any:
        if not self.is_constant:
            super().constant(what, hint)
        session, storage = current(), self.storage
        session.region.read_constant(storage)
        if storage.is_outer and session.is_repeated and not session.volatility:
            session.guard.elements(storage.array)
        return self.view_of_constant()

    def view_of_constant(self) -> Any:
        """For its shape and strides. Whoever reads its elements must call `constant`."""
        return applied(self.steps, self.storage.array)

    @on_values
    def read_storage(self) -> Value | Unknown:
        return current().region.read(self.storage)

    @on_values
    def read(self) -> Value:
        if isinstance(whole := self.read_storage(), Unknown):
            refuse(whole)
        source, value = self._cached
        if not self.steps:
            return whole
        if source is not whole or value is None or not current_builder().sees(value.ssa):
            value = applied(self.steps, whole)
            self._cached = whole, value
        return value

    @on_values
    def write(self, value: Value) -> None:
        """`value` has its shape and dtype, or broadcasts to it if the last step is a subscript."""
        session, storage = current(), self.storage
        if session.region.is_older(storage.birth):
            session.require_transparent("an array")
        is_numpys = type(storage.array) is np.ndarray and storage.birth == OUTER
        if is_numpys and not storage.array.flags.writeable:
            raise ReadOnlyError("the function writes to an array that is read-only")
        value = updated(self.steps, Array(storage).read(), value) if self.steps else value
        session.region.write(storage, value)

    def suggest_name(self, name: str | None) -> None:
        if not self.steps:
            self.storage.name = self.storage.name or name
        elif (value := self._cached[1]) is not None and not value.ssa.name_hint:
            suggest_name(value.ssa, name)

    def take_shape(self, shape: Any) -> bool:
        """`x.shape = shape`, unless the change would have to outlast the open loop or the call."""
        storage, view = self.storage, self.reshape(shape)
        is_own = storage.birth >= 0 and not current().region.is_older(storage.birth)
        if is_possible := is_own and view.storage is storage and not storage.aliases:
            self.steps, self._shape, self._cached = view.steps, view._shape, view._cached
        return is_possible

    def length(self) -> Any:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __len__(self) -> int:
        return operator.index(self.length())

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool(np.any(self == item))


for _name in ARITHMETIC:
    setattr(Array, f"__i{_name}__", _calling(getattr(operator, f"__i{_name}__")))


class Proxy:
    """What stands for a growing list, or for one of several objects."""

    is_tracer, is_constant = True, False
    #: The loops and branches that made it, if they may give way to Python.
    controls: Sequence[Control] = ()

    def present(self) -> Any:
        """What an operation works on: for a value that may be None, the other one after a check."""
        return self

    def is_older_than(self, region: Region) -> bool:
        """Whether it is sure to mean the same after `region` has ended."""
        return False

    def as_array(self) -> Any:
        raise NotImplementedError

    def as_list(self) -> Any:
        raise NotImplementedError


class Flat(Proxy):
    """`x.flat`, which unlike `x.ravel()` writes through whatever the layout."""

    def __init__(self, array: Array) -> None:
        self._array = array

    def present(self) -> Any:
        return self._array.flatten()

    def __getitem__(self, key: Any) -> Any:
        part = self._array.ravel()[key]
        return part.copy() if isinstance(part, Array) else part

    def __setitem__(self, key: Any, value: Any) -> None:
        is_view = (flat := self._array.ravel()).storage is self._array.storage
        flat = flat if is_view else flat.copy()
        flat[key] = value
        if not is_view:
            self._array[...] = flat.reshape(self._array.shape)


def is_traced(x: Any) -> bool:
    return isinstance(x, Tracer | Proxy) and not x.is_constant
