"""Feeds from the command line, and results in NumPy's files."""

from __future__ import annotations

import json
import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pir.core.diagnostics.errors import Error
from pir.core.ir.types import Array
from pir.formats.archive import CORRUPTION_ERRORS, reject_zip_bomb
from pir.formats.disk import file_error, reading, replacing


def read_feeds(arguments: Sequence[str], names: Sequence[str]) -> dict[str, Any]:
    """A lone array needs no name if the program has one feed."""
    feed: dict[str, Any] = {}
    for argument in arguments:
        name, equals, source = argument.partition("=")
        if not equals or os.path.isfile(argument):
            name, source = "", argument
        found = _read(source)
        if isinstance(found, dict) and (name in found or list(found) == ["arr_0"]):
            found = found[name if name in found else "arr_0"]  # NumPy's name for an unnamed array
        elif isinstance(found, dict) and name:
            raise file_error(source, f"it has no array {name!r}", f"it has {', '.join(found)}")
        if not isinstance(found, dict):
            if not name and len(names) != 1:
                hint = f"write NAME={source}; the program takes {', '.join(names) or 'no feeds'}"
                raise Error(f"{source} needs the name of a feed", hint=hint)
            found = {name or names[0]: found}
        if repeated := feed.keys() & found.keys():
            raise Error(f"feed {min(repeated)!r} is given twice")
        feed |= found
    return feed


def _read(source: str) -> Any:
    try:
        return json.loads(source)
    except (ValueError, RecursionError):
        pass  # so it is a path
    with reading(Path(source)) as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return loaded
            reject_zip_bomb(loaded.zip, file.seek(0, os.SEEK_END), source)
            return dict(loaded)
        except CORRUPTION_ERRORS:
            raise file_error(source, "this is not a whole .npy or .npz file of numbers") from None


def check_output(path: Path, count: int) -> None:
    """Refuse a file that cannot hold `count` results, ahead of the run that makes them."""
    if path.suffix not in (".npy", ".npz"):
        raise file_error(path, "results are saved as .npz, or a single one as .npy")
    if path.suffix == ".npy" and count != 1:
        raise file_error(path, f"it cannot hold {count} results", hint="use .npz")


def write_results(results: Mapping[str, Array], path: Path) -> None:
    with replacing(path) as file:
        if path.suffix == ".npy":
            return np.save(file, next(iter(results.values())))
        with zipfile.ZipFile(file, "w") as archive:  # np.savez cannot take the name "file"
            for name, array in results.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
