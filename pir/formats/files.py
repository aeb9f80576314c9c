"""`pir.load` and `pir.save`, for every kind of file."""

from __future__ import annotations

import io
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from pir.core.building.operands import as_array
from pir.core.diagnostics.errors import Error
from pir.core.ir.attributes import Literal, freeze
from pir.core.ir.types import TensorType
from pir.core.program import Program, as_program
from pir.core.support.dlpack import on_host
from pir.core.text.parser import parse_unverified
from pir.formats.disk import file_error, read_limited, reading, replacing, require_short_text
from pir.formats.migrations import expand_old_grad_ops

PathLike: TypeAlias = str | os.PathLike[str]


def load(path: PathLike, weights: PathLike | None = None) -> Program:
    """The program in one of pir's files, in IR text, or in Paddle's `model.json`.

    The format is detected. Paddle's `weights` are by default the `.pdiparams` beside the model.
    """
    path = _as_path(path)
    with reading(path) as file:
        return read(file, path, None if weights is None else _as_path(weights))


def read(file: BinaryIO, path: Path, weights: Path | None = None) -> Program:
    is_zip = file.read(2) == b"PK"
    text = "" if is_zip else _text(file, path)
    if re.match(r"\s*\{(?!-#)", text):
        from pir.formats import paddle

        return paddle.read(text, path, weights or path.with_suffix(".pdiparams"))
    if weights is not None:
        raise file_error(path, "only a Paddle model has its weights in a file of their own")
    if is_zip:
        from pir.formats import archive

        return archive.read(file, str(path))
    return parse(text, str(path))


def parse(text: str, filename: str = "<text>") -> Program:
    """The program in `text`, verified. Errors cite `filename`, line and column."""
    program = Program(parse_unverified(text, filename))
    expand_old_grad_ops(program)
    program.verify()
    return program


def _text(file: BinaryIO, path: Path) -> str:
    if path.suffix in (".pdiparams", ".pdparams"):
        raise file_error(path, "this file holds only weights", hint="load the model's .json file")
    require_short_text(file.seek(0, io.SEEK_END), path)
    file.seek(0)
    contents = read_limited(file, path)
    if path.suffix == ".pdmodel" and not contents.lstrip().startswith(b"{"):
        raise file_error(
            path,
            "this is a .pdmodel, the old format of Paddle 2",
            hint="save the model again with Paddle 3, which writes a .json file",
        )
    if not contents:
        raise file_error(path, "the file is empty")
    try:
        return io.TextIOWrapper(io.BytesIO(contents), json.detect_encoding(contents)).read()
    except UnicodeError as cause:
        problem = f"this is neither a pir file, a Paddle model nor IR text: {cause}"
        raise file_error(path, problem) from None


def save(program: Program, path: PathLike, scope: Mapping[str, Any] | None = None) -> None:
    """Write a pir file, or IR text to a path that ends in `.mlir`. A failure keeps the old file.

    Parameters that `scope` holds, such as those that a core has trained, take its values.
    """
    from pir.formats import archive

    program, path = as_program(program), _as_path(path)
    if path.suffix in (".json", ".pdmodel", ".pdiparams"):
        raise file_error(path, "pir does not write Paddle's files", hint="use .pir or .mlir")
    program.verify()
    program = program if scope is None else _with_parameters(program, scope)
    with replacing(path) as file:
        if path.suffix == ".mlir":
            require_short_text(len(text := f"{program}\n".encode()), path)
            file.write(text)
        else:
            archive.write(program, file)


def _with_parameters(program: Program, scope: Mapping[str, Any]) -> Program:
    program = program.clone()
    for name, parameter in program.parameters.items():
        if name in scope and parameter.op is not None:
            array = as_array(on_host(scope[name]))
            if (found := TensorType(array.shape, array.dtype)) != parameter.type:
                raise Error(f"the scope holds a {found} for {name!r}, not a {parameter.type}")
            parameter.op.attributes["value"] = Literal(freeze(array))
    return program


def _as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"expected a path, not {type(path).__name__}")
    return Path(path)
