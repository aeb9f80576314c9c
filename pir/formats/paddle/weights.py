"""Paddle's .pdiparams: a nameless record for each parameter, in the order of their names."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pir.core.ir.types import Array, TensorType
from pir.formats.disk import file_error, reading

# A version, the number of LoD levels, another version, and the length of the description.
_HEADER = struct.Struct("<IQII")
_MAX_DESCRIPTION_BYTES = 400
_DTYPES = {
    0: "bool",
    1: "int16",
    2: "int32",
    3: "int64",
    4: "float16",
    5: "float32",
    6: "float64",
    20: "uint8",
    21: "int8",
}
_HINT = "use the .pdiparams that was saved with this model"


def read_weights(path: Path, declared: Mapping[str, Any]) -> dict[str, Array]:
    if not path.exists():
        if not declared:
            return {}
        problem = f"the weights file is missing, and the model has {len(declared)} parameters"
        raise file_error(path, problem, hint="put it beside the model, or name it as `weights`")
    with reading(path) as file:
        reader = _Reader(file, path)
        arrays = {name: reader.record(name, declared[name]) for name in sorted(declared)}
        if reader.left:
            problem = f"{reader.left} bytes are left after its {len(declared)} parameters"
            raise file_error(path, f"the weights do not match the model: {problem}", hint=_HINT)
    return arrays


class _Reader:
    def __init__(self, file: BinaryIO, path: Path) -> None:
        self.file, self.path = file, path
        self.left = file.seek(0, io.SEEK_END)
        file.seek(0)

    def take(self, count: int, name: str) -> bytes:
        if count > self.left:
            problem = f"{name!r} needs {count} more bytes, and {self.left} are left"
            raise file_error(self.path, f"the weights file is truncated: {problem}")
        self.left -= count
        return self.file.read(count)

    def record(self, name: str, declared: Any) -> Array:
        *zeros, length = _HEADER.unpack(self.take(_HEADER.size, name))
        if any(zeros) or length > _MAX_DESCRIPTION_BYTES:
            problem = f"the weights file is damaged, or not Paddle's: no record starts at {name!r}"
            raise file_error(self.path, problem, hint=_HINT)
        # A protobuf message of (tag, number) pairs: the dtype, and then each size.
        code, *shape = list(_varints(self.take(length, name)))[1::2] or [-1]
        dtype = _DTYPES.get(code, f"dtype number {code}")
        is_tensor = isinstance(declared, TensorType)
        if not is_tensor or (tuple(shape), dtype) != (declared.shape, declared.dtype.name):
            problem = f"{name!r} is a {declared}, but its record holds {dtype} of shape {shape}"
            raise file_error(
                self.path, f"the weights do not match the model: {problem}", hint=_HINT
            )
        return np.ndarray(declared.shape, declared.dtype, self.take(declared.nbytes, name))


def _varints(message: bytes) -> Iterator[int]:
    number = shift = 0
    for byte in message:
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            yield number
            number = shift = 0
