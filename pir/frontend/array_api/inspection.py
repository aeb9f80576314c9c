"""What the array API lets a library ask about pir."""

from __future__ import annotations

from typing import Any

import numpy as np

from pir.core.diagnostics.errors import Error
from pir.core.ir.types import DTYPES, MAX_RANK

API_VERSION = "2024.12"


def require_default(device: Any) -> None:
    if device not in (None, "cpu"):
        hint = "choose where a whole function runs, with jit(f, place=...)"
        raise Error(f'the only device is "cpu", not {device!r}', hint=hint)


class NamespaceInfo:
    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> str:
        return "cpu"

    def devices(self) -> list[str]:
        return ["cpu"]

    def default_dtypes(self, *, device: Any = None) -> Any:
        require_default(device)
        return np.__array_namespace_info__().default_dtypes()

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, Any]:
        require_default(device)
        standard = np.__array_namespace_info__().dtypes(kind=kind)
        return {name: dtype for name, dtype in standard.items() if dtype in DTYPES}
