"""The types of SSA values."""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np
from xdsl.ir import Attribute, BuiltinAttribute, Data, TypeAttribute
from xdsl.ir.core import DataElement
from xdsl.printer import Printer

from pir.core.diagnostics.errors import Error
from pir.core.ir.dynamic_sizes import as_written

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[Any, Any]
Shape: TypeAlias = tuple[int, ...]

DYNAMIC = -1
MAX_RANK = 32
MAX_ELEMENTS = 2**56  # keeps every offset in bytes within 63 bits
_MAX_LISTED = 12


class DTypeInfo(NamedTuple):
    #: Its name in IR text.
    name: str
    #: None for a complex dtype, which is split into its parts ahead of the code generator.
    llvm_type: str | None
    #: What it is computed and added up in, if its own range and precision do not suffice.
    working: DType | None = None


#: Every dtype. All else that pir needs to know of one follows from its `kind` and `itemsize`.
DTYPES: dict[DType, DTypeInfo] = {
    (BOOL := np.dtype("bool")): DTypeInfo("i1", "i1"),
    (INT8 := np.dtype("int8")): DTypeInfo("i8", "i8"),
    (INT16 := np.dtype("int16")): DTypeInfo("i16", "i16"),
    (INT32 := np.dtype("int32")): DTypeInfo("i32", "i32"),
    (INT64 := np.dtype("int64")): DTypeInfo("i64", "i64"),
    (UINT8 := np.dtype("uint8")): DTypeInfo("ui8", "i8"),
    (UINT16 := np.dtype("uint16")): DTypeInfo("ui16", "i16"),
    (UINT32 := np.dtype("uint32")): DTypeInfo("ui32", "i32"),
    (UINT64 := np.dtype("uint64")): DTypeInfo("ui64", "i64"),
    (FLOAT16 := np.dtype("float16")): DTypeInfo("f16", "half", working=np.dtype("float32")),
    (FLOAT32 := np.dtype("float32")): DTypeInfo("f32", "float"),
    (FLOAT64 := np.dtype("float64")): DTypeInfo("f64", "double"),
    (COMPLEX64 := np.dtype("complex64")): DTypeInfo("complex<f32>", None),
    (COMPLEX128 := np.dtype("complex128")): DTypeInfo("complex<f64>", None),
}
DTYPES_BY_NAME = {info.name: dtype for dtype, info in DTYPES.items()}
_CANONICAL = {spelling: dtype for dtype in DTYPES for spelling in (dtype, dtype.newbyteorder())}


def working_dtype(dtype: DType) -> DType:
    working = DTYPES[dtype].working
    return dtype if working is None else working


def real_dtype(dtype: DType) -> DType:
    """That of each part of a complex dtype. Any other is its own."""
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def complex_dtype(dtype: DType) -> DType:
    return np.promote_types(dtype, COMPLEX64)


def as_dtype(dtype: Any) -> DType:
    """The one dtype object that pir uses for anything NumPy reads as a dtype."""
    try:
        return _CANONICAL[np.dtype(dtype)]
    except (KeyError, TypeError, ValueError, SyntaxError):
        supported = ", ".join(known.name for known in DTYPES)
        raise Error(f"dtype {dtype} is not supported", hint=f"use one of {supported}") from None


def as_ints(values: Any, what: str) -> tuple[int, ...]:
    """One integer or several, as a tuple."""
    try:
        listed = values if np.iterable(values) else [values]
        return tuple(operator.index(as_written(x)) for x in listed)
    except Error:
        raise
    except TypeError:
        raise Error(f"{what} must be integers, not {values!r}") from None


class Printable(Data[DataElement], BuiltinAttribute):
    """An xDSL attribute whose text is its `str`; `pir.core.text.parser` reads it back."""

    def __init__(self, data: DataElement) -> None:
        object.__setattr__(self, "data", data)

    def __repr__(self) -> str:
        return str(self)

    def print_builtin(self, printer: Printer) -> None:
        printer.print_string(str(self))

    print_parameter = print_builtin

    @classmethod
    def parse_parameter(cls, parser: object) -> NoReturn:
        raise Error("xDSL's own parser cannot read pir's attributes", hint="use pir.parse")


class TensorType(Printable[tuple[Shape, DType]], TypeAttribute):
    """A shape and a dtype. A dimension of -1 is known only at run time."""

    name = "tensor"

    def __init__(self, shape: Iterable[int], dtype: Any) -> None:
        self.shape: Shape = tuple(shape)
        self.dtype = as_dtype(dtype)
        self.ndim = len(self.shape)
        self.is_static = DYNAMIC not in self.shape
        if not self.is_static:
            self.shape = tuple(map(as_written, self.shape))
        if not all(type(size) is int and size >= DYNAMIC for size in self.shape):
            raise Error(f"{list(self.shape)} is not a shape", hint="sizes are integers from 0 up")
        if self.ndim > MAX_RANK:
            raise Error(f"rank {self.ndim} is past the limit of {MAX_RANK}")
        if math.prod(size for size in self.shape if size > 0) > MAX_ELEMENTS:
            raise Error(f"shape {list(self.shape)} is past the limit of 2**56 elements")
        super().__init__((self.shape, self.dtype))

    @property
    def size(self) -> int:
        return math.prod(self.shape) if self.is_static else DYNAMIC

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize if self.is_static else DYNAMIC

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    @property
    def is_inexact(self) -> bool:
        """Float or complex: what has derivatives."""
        return self.dtype.kind in "fc"

    def with_shape(self, shape: Iterable[int]) -> TensorType:
        return TensorType(shape, self.dtype)

    def with_dtype(self, dtype: Any) -> TensorType:
        return TensorType(self.shape, dtype)

    def accepts(self, other: TensorType) -> bool:
        """Whether every tensor of type `other` is also of this type."""
        return self.join(other) == self

    def join(self, other: TensorType) -> TensorType | None:
        """The narrowest type that accepts both, if there is one."""
        if self == other:
            return self
        if (self.dtype, self.ndim) != (other.dtype, other.ndim):
            return None
        return self.with_shape(a if a == b else DYNAMIC for a, b in zip(self.shape, other.shape))

    def __str__(self) -> str:
        sizes = "".join("?x" if size == DYNAMIC else f"{size}x" for size in self.shape)
        return f"tensor<{sizes}{DTYPES[self.dtype].name}>"


class VectorType(Printable[tuple[TensorType, ...]], TypeAttribute):
    """Several tensors as one value, made by `builtin.combine`."""

    name = "tuple"

    def __str__(self) -> str:
        return f"tuple<{', '.join(map(str, self.data))}>"


class HandleType(Printable[str], TypeAttribute):
    """A reference to run-time state, such as `!cf.stack`."""

    name = "handle"

    def __str__(self) -> str:
        return f"!{self.data}"


def format_types(types: Sequence[Attribute]) -> str:
    """For a message. Of many, each distinct type is given once, with its count."""
    if len(types) <= _MAX_LISTED:
        return ", ".join(map(str, types))
    counted = [f"{count:,} of {kind}" for kind, count in Counter(types).items()]
    rest = ["..."] if len(counted) > _MAX_LISTED else []
    return ", ".join([*counted[:_MAX_LISTED], *rest])


def is_complex(kind: Attribute) -> bool:
    return isinstance(kind, TensorType) and kind.is_complex


def tensor_type(value: Any) -> TensorType:
    """The type of an SSA value that is known to be a tensor."""
    found = value.type
    assert isinstance(found, TensorType)
    return found
