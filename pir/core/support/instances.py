"""The attributes of an instance, read and written without running any code of its class."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from types import BuiltinFunctionType, MemberDescriptorType, SimpleNamespace
from typing import Any


def native_base(kind: Any) -> Any:
    """The nearest class that is written in C, whose `__new__` allocates the instances."""
    while not isinstance(vars(kind).get("__new__"), BuiltinFunctionType):
        kind = kind.__base__
    return kind


def has_only_attributes(kind: type) -> bool:
    """A subclass of `list` or of `Exception`, say, has other contents that a copy would lose."""
    return kind is not object and native_base(kind) in (object, SimpleNamespace)


def blank(kind: type) -> Any:
    """An instance with no attributes yet."""
    return native_base(kind).__new__(kind)


@lru_cache(maxsize=256)
def _slots(kind: Any) -> dict[str, MemberDescriptorType]:
    return {
        name: member
        for owner in reversed(kind.__mro__)
        for name, member in vars(owner).items()
        if isinstance(member, MemberDescriptorType) and name != "__dict__"
    }


def _own_dict(instance: Any) -> dict[str, Any]:
    return object.__getattribute__(instance, "__dict__") if type(instance).__dictoffset__ else {}


def slot_values(instance: Any) -> dict[str, Any]:
    """Its slots that are set, and the fields of a built-in class, such as `errno`."""
    kind: Any = type(instance)
    found = {}
    for name, slot in _slots(kind).items():
        with suppress(AttributeError):
            found[name] = slot.__get__(instance)
    return found


def attributes_of(instance: Any) -> dict[str, Any]:
    return slot_values(instance) | _own_dict(instance)


def set_attributes(instance: Any, attributes: Mapping[str, Any]) -> None:
    """Afterwards it has these and no others, even if it is frozen."""
    kind: Any = type(instance)
    slots = _slots(kind)
    _own_dict(instance).clear()
    for name in slots.keys() - attributes.keys():
        with suppress(AttributeError):
            slots[name].__delete__(instance)
    for name, value in attributes.items():
        if name in slots:
            slots[name].__set__(instance, value)
        else:
            vars(instance)[name] = value
