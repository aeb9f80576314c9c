"""Reading and writing the attributes and items of Python's objects, so that the session knows."""

from __future__ import annotations

import operator
from collections import OrderedDict
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from pir.core.building.value import At
from pir.core.diagnostics.errors import TracedValueError
from pir.core.support.instances import native_base
from pir.dialects import pd_op
from pir.frontend.guards.guard import ABSENT
from pir.frontend.guards.libraries import is_library, is_pure, module_of
from pir.frontend.guards.reachable import CONTAINERS, is_atom
from pir.frontend.heap.locations import Attribute, Contents, Entry, Item
from pir.frontend.heap.regions import OUTER
from pir.frontend.runtime.library_calls import adopt, call_library
from pir.frontend.tracers.boundary import present, python_number, seen
from pir.frontend.tracers.growing_lists import GrowingList
from pir.frontend.tracers.merging import Number, is_number
from pir.frontend.tracers.session import current
from pir.frontend.tracers.subscripts import overlapping
from pir.frontend.tracers.subscripts import set_item as set_elements
from pir.frontend.tracers.tracer import Array, Flat, Proxy, Scalar, Tracer, plain_text

_PLAIN_DESCRIPTORS = (
    FunctionType,
    MemberDescriptorType,
    classmethod,
    staticmethod,
    type(list.append),
)


def _of_class(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), ABSENT)


def is_users(function: Any) -> bool:
    return type(function) is FunctionType and not is_library(module_of(function))


def special_method(x: Any, name: str) -> Any:
    """Such as `__add__`, if the user wrote it."""
    if is_library(module_of(kind := type(x))) or not is_users(method := _of_class(kind, name)):
        return None
    _read_member(x, name)
    return method


def _read_member(x: Any, name: str) -> None:
    session, kind = current(), type(x)
    session.read(Attribute(x, "__class__"), kind)
    session.read(Attribute(kind, name), getattr(kind, name, ABSENT))


def get_attribute(holder: Any, name: str) -> Any:
    session, kind = current(), type(holder := present(holder))
    if is_atom(holder) or isinstance(holder, Tracer | Proxy) or kind in (*CONTAINERS, tuple):
        return seen(getattr(holder if name in ("format", "join") else plain_text(holder), name))
    if kind is super:
        return _inherited(holder, name)
    if kind is ModuleType and is_pure(holder.__name__) and is_library(holder.__name__):
        return seen(getattr(holder, name))
    if method := special_method(holder, "__getattribute__"):
        return session.call(method, holder, name)
    member = _of_class(kind, name)
    if type(member) is property and is_users(member.fget):
        _read_member(holder, name)
        return session.call(member.fget, holder)
    is_own = name in _own_attributes(holder)
    if member is ABSENT and not is_own and (method := special_method(holder, "__getattr__")):
        session.read(Entry(_own_attributes(holder), name, name), ABSENT)
        return session.call(method, holder, name)
    is_computed = hasattr(type(member), "__get__") and not isinstance(member, _PLAIN_DESCRIPTORS)
    if is_computed and not (is_own or name.startswith("__") or isinstance(holder, tuple)):
        return seen(call_library(getattr, [holder, name], {}))
    if not (is_own or is_library(module_of(kind)) or isinstance(member, MemberDescriptorType)):
        _read_member(holder, name)
    found = session.read(Attribute(holder, name), getattr(holder, name, ABSENT))
    return getattr(holder, name) if found is ABSENT else seen(found)


def _inherited(parent: Any, name: str) -> Any:
    """`super().name`."""
    bases = parent.__self_class__.__mro__
    for base in bases[bases.index(parent.__thisclass__) + 1 :]:
        member = current().read(Entry(vars(base), name, name), vars(base).get(name, ABSENT))
        if type(member) is property and is_users(member.fget):
            return current().call(member.fget, parent.__self__)
        if member is not ABSENT:
            break
    return seen(getattr(parent, name))


def _own_attributes(holder: Any) -> Any:
    try:
        return object.__getattribute__(holder, "__dict__")
    except (AttributeError, TypeError):
        return {}


def set_attribute(holder: Any, name: str, value: Any) -> None:
    """`ABSENT` deletes it."""
    member = _of_class(type(holder := present(holder)), name)
    if isinstance(holder, Array) and name == "shape" and holder.take_shape(value):
        return
    if isinstance(holder, Array) and name in ("real", "imag") and holder.dtype.kind == "c":
        parts = (value, holder.imag) if name == "real" else (holder.real, value)
        return set_elements(holder, ..., current().call(pd_op.complex, *parts))
    if isinstance(holder, Tracer):
        raise TracedValueError(
            f"`.{name}` of an array cannot be assigned",
            hint="write x = x.reshape(shape) for x.shape = shape, and x[...] = v for x.flat = v",
        )
    if value is not ABSENT and (method := special_method(holder, "__setattr__")):
        current().call(method, holder, name, value)
    elif value is not ABSENT and _of_class(type(holder), "__setattr__") is dict.__setitem__:
        current().will_write(Entry(holder, name))
        dict.__setitem__(holder, name, value)
    elif value is not ABSENT and type(member) is property and is_users(member.fset):
        current().call(member.fset, holder, value)
    elif hasattr(type(member), "__set__") and not isinstance(member, MemberDescriptorType):
        _change(holder, *((delattr, name) if value is ABSENT else (setattr, name, value)))
    else:
        store_attribute(holder, name, value)


def store_attribute(holder: Any, name: str, value: Any) -> None:
    current().will_write(Attribute(holder, name))
    base = native_base(type(holder))
    base.__delattr__(holder, name) if value is ABSENT else base.__setattr__(holder, name, value)


def _change(holder: Any, function: Any, *args: Any) -> None:
    """For an object whose parts pir cannot tell apart."""
    session = current()
    if isinstance(holder, CONTAINERS):
        session.read_items(holder)
        session.will_write(Contents(holder))
        function(holder, *args)
        return
    if session.is_shared(holder):
        session.require_unconditional(f"a {type(holder).__name__} is changed")
    if session.births.of(holder) == OUTER:
        session.is_volatile(f"it changes an outer {type(holder).__name__}")
    function(holder, *args)


def _position(items: Any, index: Any) -> int:
    position = operator.index(index)
    if position < 0 or position >= len(items):
        current().read_length(items)
    if not -len(items) <= position < len(items):
        raise IndexError(f"{type(items).__name__} index out of range")
    return position % len(items)


def _prefer_unrolled_if_mixed(items: Any, index: Scalar) -> None:
    """In one array, integers beside floats would become floats."""
    if len({kind.dtype.kind for kind in map(Number.of, map(seen, items)) if kind}) > 1:
        error = TracedValueError("a list that is indexed holds both integers and floats")
        current().sources.try_static([index.value], error)


def _look_up(items: Any, index: Scalar) -> Any:
    """A list or tuple at a traced index. Numbers become an array, and so may arrays."""
    current().read_items(items)
    current().births.add(items := list(map(seen, items)))
    if items and all(map(is_number, items)):
        _prefer_unrolled_if_mixed(items, index)
        kinds: set[Any] = set(map(Number.of, items))
        found = current().call(np.array, items)[
            python_number(index, int) if index.dtype == bool else index
        ]
        return python_number(found) if all(kind.weak for kind in kinds) else found
    error = TracedValueError(
        "a list or tuple is indexed by a value that is known only when the program runs",
        hint="keep its items in one array, or choose between them with `if`",
    )
    current().sources.try_static([index.value], error)
    kinds = {(x.static_shape, x.dtype) if isinstance(x, Array) else None for x in items}
    if len(kinds) != 1 or None in kinds:
        current().sources.require_static([index.value], error)
    found = np.stack(items)[index].copy()
    for item in items:
        overlapping(found, item)
    return found


def get_item(holder: Any, key: Any) -> Any:
    if type(holder) is Flat:
        return holder[key]
    session, kind = current(), type(holder := plain_text(present(holder)))
    key = present(key) if isinstance(key, Proxy) and not isinstance(holder, Tracer) else key
    if isinstance(holder, Tracer | GrowingList | At):
        return holder[key]
    if method := special_method(holder, "__getitem__"):
        return session.call(method, holder, key)
    if kind is list or isinstance(holder, tuple):
        if type(key := present(key)) is Scalar:
            return _look_up(holder, key)
        if type(key) is slice:
            session.read_items(holder)
            return adopt(holder[key])
        position = _position(holder, key)
        found = holder[position]
        return seen(session.read(Item(holder, position), found) if kind is list else found)
    if isinstance(holder, dict) and (kind in (dict, OrderedDict) or key in holder):
        session.read(Entry(holder, key), holder.get(key, ABSENT))
        return seen(holder[key])
    if isinstance(holder, dict):  # a `defaultdict` adds the entry
        session.read(location := Entry(holder, key), ABSENT)
        session.will_write(location)
        return seen(adopt(holder[key]))
    if is_atom(holder) or isinstance(holder, type):
        return holder[key]
    return seen(session.call(operator.getitem, holder, key))


def set_item(holder: Any, key: Any, value: Any) -> None:
    session, kind = current(), type(holder := holder if type(holder) is Flat else present(holder))
    if isinstance(holder, Tracer):
        set_elements(holder, key, value)
    elif isinstance(holder, GrowingList | Flat):
        holder[key] = value
    elif method := special_method(holder, "__setitem__"):
        session.call(method, holder, key, value)
    elif kind is list and type(key := present(key)) is Scalar and _may_grow(holder):
        session.sources.prefer_static([key.value])
        _prefer_unrolled_if_mixed(holder, key)
        GrowingList.replacing(holder, value)[key] = value
    elif kind is list and type(key) is not slice:
        session.will_write(Item(holder, position := _position(holder, key)))
        holder[position] = value
    elif isinstance(holder, dict):
        session.will_write(Entry(holder, key := present(key)))
        holder[key] = value
    else:
        _change(holder, operator.setitem, key, value)


def delete_item(holder: Any, key: Any) -> None:
    _change(present(holder), operator.delitem, key)


def _may_grow(items: list[Any]) -> bool:
    """One that the caller can see must get real items again."""
    session = current()
    return session.births.of(items) > 0 and id(items) not in session.frozen


def append(items: list[Any], item: Any) -> None:
    session = current()
    items = session.extension_of(items)
    if isinstance(growing := seen(items), GrowingList):
        growing.append(item)
    elif session.is_shared(items) and _may_grow(items):
        GrowingList.replacing(items, item).append(item)
    else:
        session.will_write(session.tail_of(items))
        items.append(item)
