"""pir's own file: a zip of a manifest, IR text and .npy arrays. docs/files.md describes it."""

from __future__ import annotations

import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from tokenize import TokenError
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from pir.core.diagnostics.errors import Error
from pir.core.ir.types import Array, TensorType
from pir.core.program import Program
from pir.core.text.parser import parse_unverified
from pir.core.text.printer import text_and_resources
from pir.formats import migrations
from pir.formats.disk import MAX_TEXT_BYTES, file_error, require_short_text

VERSION = 2
_MANIFEST, _TEXT = "manifest.json", "program.mlir"
_MAX_EXPANSION = 16  # of deflated members, once they pass the limit for text
# What zipfile, json and NumPy raise on a corrupt file.
CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    RuntimeError,
    ValueError,
    SyntaxError,
    TokenError,
)


def write(program: Program, file: BinaryIO) -> None:
    """The same program always gives the same bytes: a `ZipInfo` carries no date of its own."""
    text, arrays = text_and_resources(program.block)
    versions = {op.name: op.definition.version for op in program.walk()}
    manifest = {"format": "pir", "version": VERSION, "ops": versions}
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_entry(_MANIFEST), json.dumps(manifest, indent=1, sort_keys=True))
        require_short_text(len(encoded := text.encode()), _TEXT)
        archive.writestr(_entry(_TEXT), encoded)
        for name, array in arrays.items():
            with archive.open(_entry(f"{name}.npy"), "w", force_zip64=True) as member:
                npy.write_array(member, array, (1, 0), allow_pickle=False)


def _entry(name: str) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(name)
    entry.external_attr = 0o644 << 16
    return entry


def read(file: BinaryIO, path: str) -> Program:
    size = file.seek(0, io.SEEK_END)
    try:
        with zipfile.ZipFile(file) as archive:
            reject_zip_bomb(archive, size, path)
            return _Reader(archive, path).program()
    except CORRUPTION_ERRORS as cause:
        raise file_error(path, f"the file is truncated or damaged: {cause}") from None


def reject_zip_bomb(archive: zipfile.ZipFile, size: int, path: str) -> None:
    """A small file must not be able to claim much memory."""
    if sum(entry.compress_size for entry in archive.infolist()) > size:
        raise zipfile.BadZipFile("its members are larger than it is")
    most = max(_MAX_EXPANSION * size, MAX_TEXT_BYTES)
    if (total := sum(entry.file_size for entry in archive.infolist())) > most:
        problem = f"it expands to {total:,} bytes, past the limit of {most:,} for its size"
        raise file_error(path, problem, hint="store its members without compression")


class _Reader:
    def __init__(self, archive: zipfile.ZipFile, path: str) -> None:
        self.archive, self.path = archive, path

    def open(self, name: str) -> IO[bytes]:
        try:
            entry = self.archive.getinfo(name)
        except KeyError:
            raise file_error(self.path, f"not a whole pir file: it has no {name}") from None
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise file_error(self.path, f"{name} is neither stored nor deflated")
        return self.archive.open(entry)

    def text(self, name: str) -> str:
        member, size = self.open(name), self.archive.getinfo(name).file_size
        require_short_text(size, f"{self.path}/{name}")
        return member.read(size).decode("utf-8-sig")

    def program(self) -> Program:
        version, op_versions = self.versions(json.loads(self.text(_MANIFEST)))
        program = Program(parse_unverified(self.text(_TEXT), f"{self.path}/{_TEXT}", self.array))
        migrations.migrate_attributes(program, op_versions)
        migrations.expand_old_grad_ops(program)
        program.verify()
        if version < 2:
            migrations.keep_absorbing_zeros(program)
        return program

    def versions(self, manifest: Any) -> tuple[int, Mapping[str, Any]]:
        """The version of the format, and that of each op."""
        match manifest:
            case {"format": "pir", "version": int(version)} if version > VERSION:
                problem = f"format version {version} is newer than this pir's {VERSION}"
                raise file_error(self.path, problem, hint=migrations.UPGRADE)
            case {"format": "pir", "version": int(version), "ops": dict(ops)} if version > 0:
                return version, ops
        raise file_error(self.path, f"{_MANIFEST} is not that of a pir file")

    def array(self, name: str, declared: TensorType) -> Array:
        """Reads no more than the member holds, whatever size its header or the text claim."""
        member = self.open(f"{name}.npy")
        npy.read_magic(member)
        shape, is_column_major, dtype = npy.read_array_header_1_0(member)
        if is_column_major or TensorType(shape, dtype) != declared:
            raise Error(f"{name}.npy does not hold a {declared} in row-major order")
        size = self.archive.getinfo(f"{name}.npy").file_size - member.tell()
        if size != declared.nbytes:
            raise Error(f"{name}.npy has {size} bytes of data, not {declared.nbytes}")
        return np.ndarray(shape, declared.dtype if dtype.isnative else dtype, member.read(size))
