"""The places in Python's objects that a function reads and writes."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import suppress
from copy import copy
from typing import Any, ClassVar

from pir.core.support.instances import native_base
from pir.frontend.guards.guard import ABSENT, Guard


class _Marker(str):
    pass


#: In a variable that has no value.
UNBOUND: Any = _Marker("unbound")
#: In the result of a function that has not returned yet. Any value may stand in for it.
NO_RESULT: Any = _Marker("no result")


class Location:
    """A part of `holder`. `get` gives `ABSENT` if there is none, and `set` takes that too."""

    #: How a guard reads it, from the holder, the key and `ABSENT`.
    source: ClassVar[str]

    def __init__(self, holder: Any, key: Hashable = None, name: str = "") -> None:
        self.holder, self.key, self._name = holder, key, name

    def __hash__(self) -> int:
        return hash((id(self.holder), self.key))

    def __eq__(self, other: Any) -> bool:
        return type(self) is type(other) and self.holder is other.holder and self.key == other.key

    def __str__(self) -> str:
        return f"`{self._name}`" if self._name else f"a {type(self.holder).__name__}"

    def get(self) -> Any:
        raise NotImplementedError

    def set(self, value: Any) -> None:
        raise NotImplementedError

    def guard(self, guard: Guard, found: Any) -> None:
        guard.value(self, str(self), found, self.source, self.holder, self.key, ABSENT)


class Cell(Location):
    """A variable of a function."""

    def __str__(self) -> str:
        return "the result" if self._name == "__result__" else super().__str__()

    def get(self) -> Any:
        try:
            return self.holder.cell_contents
        except ValueError:
            return UNBOUND

    def set(self, value: Any) -> None:
        self.holder.cell_contents = value

    def guard(self, guard: Guard, found: Any) -> None:
        if found is not UNBOUND:
            guard.value(self, str(self), found, "{}.cell_contents", self.holder)


class Entry(Location):
    """Of a dict, such as a module's globals."""

    source = "{}.get({}, {})"

    def __str__(self) -> str:
        return super().__str__() if self._name else f"the entry {self.key!r:.40}"

    def get(self) -> Any:
        return self.holder.get(self.key, ABSENT)

    def set(self, value: Any) -> None:
        if value is ABSENT:
            self.holder.pop(self.key, None)
        else:
            self.holder[self.key] = value


class Item(Location):
    """Of a list."""

    def __str__(self) -> str:
        return f"item {self.key} of a list"

    def get(self) -> Any:
        return self.holder[self.key]

    def set(self, value: Any) -> None:
        self.holder[self.key] = value

    def guard(self, guard: Guard, found: Any) -> None:
        guard.value(self, str(self), found, "{}[{}]", self.holder, self.key)


class Attribute(Location):
    """One that is plain data. It may be inherited from the class."""

    key: str
    source = "getattr({}, {}, {})"

    def __str__(self) -> str:
        return f"the attribute `{self.key}`"

    def get(self) -> Any:
        return getattr(self.holder, self.key, ABSENT)

    def set(self, value: Any) -> None:
        base = native_base(type(self.holder))  # the user's own `__setattr__` has had its turn
        if value is not ABSENT:
            return base.__setattr__(self.holder, self.key, value)  # type: ignore[no-any-return]
        with suppress(AttributeError):
            base.__delattr__(self.holder, self.key)


class Contents(Location):
    """All of a list, dict, set or deque."""

    def get(self) -> Any:
        return copy(self.holder)

    def set(self, value: Any) -> None:
        self.holder.clear()
        (self.holder.update if isinstance(self.holder, dict | set) else self.holder.extend)(value)


class Tail(Location):
    """The items of a list from `key` on: what a function appends without reading the others."""

    def get(self) -> Any:
        return self.holder[self.key :]

    def set(self, value: Any) -> None:
        self.holder[self.key :] = value
