"""Op attributes: plain Python values, with a text form that loses nothing.

xDSL's own attributes do not survive printing when they hold NaN, -0.0 or non-ASCII text.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Generic, Self, TypeVar, cast

import numpy as np

from pir.core.diagnostics.errors import Error
from pir.core.ir.dynamic_sizes import UNKNOWN_SIZE
from pir.core.ir.types import DTYPES, Array, Printable, TensorType, as_dtype

_INLINE_ELEMENTS = 16

T = TypeVar("T")


class Literal(Printable[Any]):
    """None, a bool, number, string, dtype or array, or a tuple of those. Equal means same bits."""

    name = "literal"

    @cached_property
    def key(self) -> Any:
        return exact_key(self.data)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Literal) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __str__(self) -> str:
        return format_literal(self.data, lambda array: "__elided__")


class Labelled(str, Generic[T]):
    """An attribute with a Python object attached. Text keeps only the label."""

    attached: T

    def __new__(cls, label: str, attached: T) -> Self:
        labelled = super().__new__(cls, label)
        labelled.attached = attached
        return labelled


def freeze(value: Any) -> Any:
    """`value` in the immutable form that an attribute holds."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is UNKNOWN_SIZE:
        return -1
    if value is None or isinstance(value, int | float | complex | str):
        return value
    if isinstance(value, tuple | list | range):
        return tuple(map(freeze, value))
    if isinstance(value, np.dtype | type):
        return as_dtype(value)
    if isinstance(value, np.ndarray):
        if isinstance(value.base, bytes) and value.flags.c_contiguous and value.dtype.isnative:
            return value
        dtype = as_dtype(value.dtype)
        return np.ndarray(value.shape, dtype, value.astype(dtype, copy=False).tobytes())
    raise Error(
        f"{value!r} cannot be an attribute",
        hint="attributes are fixed when the op is built: numbers, strings, dtypes or lists of them",
    )


def exact_key(value: Any) -> Any:
    """A key that tells 0.0 from -0.0 and 1 from True, and under which NaN equals itself."""
    if isinstance(value, float):
        return struct.pack("d", value)
    if isinstance(value, complex):
        return struct.pack("dd", value.real, value.imag)
    if isinstance(value, tuple):
        return (type(value), *map(exact_key, value))
    if isinstance(value, np.ndarray | np.generic):
        return (type(value), value.shape, value.dtype, _bytes_of(value))
    if isinstance(value, Labelled):
        return (Labelled, value, id(value.attached))
    return (type(value), value)


def _bytes_of(array: Array | np.generic) -> bytes:
    """A frozen array needs no copy."""
    base = array.base
    is_whole = isinstance(base, bytes) and len(base) == array.nbytes and array.flags.c_contiguous
    return cast(bytes, base) if is_whole else array.tobytes()


def cache_key(attrs: Mapping[str, Any]) -> tuple[tuple[str, Literal], ...]:
    """Attributes as a cache of types may keep them: without the objects that are attached."""
    return tuple((k, Literal(str(x) if isinstance(x, Labelled) else x)) for k, x in attrs.items())


def format_literal(value: Any, name_resource: Callable[[Array], str]) -> str:
    """The text of an attribute. Arrays too long for a line go by the name they are given."""
    match value:
        case None:
            return "none"
        case bool():
            return "true" if value else "false"
        case float():
            return _format_float(value)
        case complex():
            return f"({_format_float(value.real)}, {_format_float(value.imag)})"
        case str():
            return quote(value)
        case tuple() | list():
            return f"[{', '.join(format_literal(item, name_resource) for item in value)}]"
        case np.dtype():
            return DTYPES[value].name
        case np.ndarray():
            array_type = TensorType(value.shape, value.dtype)
            if 0 < value.size <= _INLINE_ELEMENTS and _survives_as_numbers(value):
                return f"dense<{format_literal(value.tolist(), name_resource)}> : {array_type}"
            return f"dense_resource<{name_resource(value)}> : {array_type}"
    return str(value)


def _survives_as_numbers(array: Array) -> bool:
    with np.errstate(invalid="ignore"):  # a signalling NaN does not
        return np.array(array.tolist(), array.dtype).tobytes() == array.tobytes()


def _format_float(value: float) -> str:
    if math.isnan(value) and exact_key(value) != exact_key(math.nan):
        return f"0x{struct.pack('>d', value).hex().upper()} : f64"
    text = repr(value)
    return text.replace("e", ".0e") if "." not in text else text  # MLIR's floats need the point


def quote(text: str) -> str:
    """An MLIR string literal. Letters of any script stay as they are."""
    if text.isprintable() and '"' not in text and "\\" not in text:
        return f'"{text}"'

    def escape(char: str) -> str:
        if char in '"\\':
            return "\\" + char
        if char.isprintable():
            return char
        return "".join(f"\\{byte:02X}" for byte in char.encode(errors="surrogatepass"))

    return f'"{"".join(map(escape, text))}"'
