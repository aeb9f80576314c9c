"""Small Python functions that are generated because they run on every call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class Source:
    """Lines that refer to objects only through `bind`, so that no user's text becomes code."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._bound: dict[str, Any] = {"__name__": __name__}

    def bind(self, value: Any) -> str:
        self._bound[name := f"k{len(self._bound)}"] = value
        return name

    def function(self, name: str) -> Callable[..., Any]:
        exec(compile("\n".join(self.lines), f"<pir {name}>", "exec"), self._bound)
        function: Callable[..., Any] = self._bound.pop(name)  # no cycle, so it is freed at once
        return function
