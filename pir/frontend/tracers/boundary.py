"""Between tracers and values: pir's functions called by the user's, and the other way round."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from pir.core.building.value import Value
from pir.core.diagnostics.errors import CallError, Error
from pir.core.ir.types import INT64, UINT64, TensorType
from pir.core.support.dlpack import is_cupy_array
from pir.core.support.interception import on_values, thread
from pir.dialects import pd_op
from pir.frontend.guards.reachable import CONTAINERS, is_atom
from pir.frontend.heap.locations import Attribute
from pir.frontend.heap.regions import OUTER, Region, Storage, Unknown, clock
from pir.frontend.tracers.session import current
from pir.frontend.tracers.tracer import Array, Proxy, Scalar, Tracer, refuse
from pir.frontend.trees import Structure, children, is_container


def is_plain_array(x: Any) -> bool:
    return (type(x) in (np.ndarray, np.memmap) or is_cupy_array(x)) and x.dtype.kind in "biufc"


def seen(x: Any) -> Any:
    """What converted code works with in place of `x`."""
    if is_atom(x) or isinstance(x, Tracer):
        return x
    session = current()
    if known := session.tracers.get(id(x)):
        return known[1]
    if type(x) is Unknown:
        refuse(x)
    if type(x) is Value:
        return lift(x)
    if not is_plain_array(x):
        if type(x) is not tuple:
            session.births.add(x, OUTER)  # unless it is known
        return x
    array = Array(storage := Storage(session.births.of(x), array=x))
    if storage.is_outer:
        session.guard.layout(x)
        session.outer_storages.append(storage)
        storage.is_constant = id(x) not in session.plan.written
    session.tracers[id(x)] = x, array
    return array


def present(x: Any) -> Any:
    """`seen`, for an operation that None would not survive."""
    return x.present() if isinstance(x := seen(x), Proxy) else x


def read_children(node: Any) -> tuple[Structure, Sequence[Any]]:
    """The kind and the items of a container, or the attributes of an object."""
    session, is_built_in = current(), node is None or isinstance(node, (*CONTAINERS, tuple))
    keys, items = children(node)
    if node in session.births and is_built_in:  # the function has never held any other
        session.read_items(node)
    elif node in session.births:
        for key, item in zip(keys, items):
            session.read(Attribute(node, key), item)
    return Structure(type(node), keys), list(items)


def rebuilt(structure: Structure, items: Sequence[Any]) -> Any:
    node = structure.container(items)
    if type(node) is not tuple:
        current().births.add(node)
    return node


def _is_node(tree: Any) -> bool:
    return not isinstance(tree, Tracer) and is_container(tree) and id(tree) not in current().tracers


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Numbers, strings and the like stay as they are."""
    if is_atom(tree):
        return tree
    if type(tree) is tuple:
        return tuple([map_leaves(function, item) for item in tree])
    if type(tree) is slice:
        return slice(*map_leaves(function, (tree.start, tree.stop, tree.step)))
    if not _is_node(tree):
        return function(tree)
    structure, items = read_children(tree)
    return rebuilt(structure, [map_leaves(function, item) for item in items])


def map_arguments(
    function: Callable[[Any], Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    options = {name: map_leaves(function, x) for name, x in kwargs.items()}
    return [map_leaves(function, x) for x in args], options


def tracers_in(*trees: Any) -> list[Any]:
    found: list[Any] = []
    for tree in trees:
        if isinstance(tree, Tracer):
            found.append(tree)
        elif type(tree) is slice:
            found += tracers_in(tree.start, tree.stop, tree.step)
        elif not is_atom(tree) and _is_node(tree):
            found += tracers_in(*read_children(tree)[1])
        elif isinstance(leaf := present(tree), Tracer | Proxy):
            found.append(leaf)
    return found


def lower(tree: Any, as_constants: bool = False) -> Any:
    """Values for tracers. The function's own integer arrays stay NumPy's, for static shapes."""
    session = current()

    def lowered(x: Any) -> Any:
        if type(x) in (Value, Scalar):
            return getattr(x, "value", x)
        if is_plain_array(x) and id(x) not in session.tracers:
            if x not in session.births:
                return x
            x = x.copy() if ("elements", id(x)) in session.guard else x  # it may be refilled
        if isinstance(x := present(x), Proxy):
            x = x.as_array()
        if not isinstance(x, Tracer):
            return x
        if not x.is_constant:
            return x.read()
        assert isinstance(x, Array)
        if as_constants or (x.dtype.kind not in "fc" and not x.storage.is_outer):
            return x.constant()
        session.constants[value := x.read()] = x
        return value

    return map_leaves(lowered, tree)


def lift(tree: Any, is_row_major: bool = True) -> Any:
    """A new tracer for each value."""
    session = current()

    def lifted(x: Any) -> Any:
        if type(x) is not Value or not isinstance(x.type, TensorType):  # such as a stack
            return x
        if not x.ndim:
            return Scalar(x)
        storage = session.region.new_storage(x)
        storage.is_row_major = is_row_major
        return Array(storage)

    return map_leaves(lifted, tree)


@on_values
def python_number(x: Any, dtype: Any = None) -> Scalar:
    """The traced `x` of rank 0 as a Python number of its own kind, or that of `dtype`."""
    value, kind = x.read(), np.result_type(type(np.dtype(dtype or x.dtype).type().item()))
    if not (value.weak and value.dtype == kind):
        conversion = pd_op.narrow if (value.dtype, kind) == (UINT64, INT64) else pd_op.cast
        value = pd_op.assign(value) if value.dtype == kind else conversion(value, kind)
        value.weak = True
    return Scalar(value)


def copy_of_constant(array: Array) -> Array:
    if not array.storage.is_outer:
        return Array(Storage(next(clock), array=array.constant().copy("K")))
    storage = Storage(next(clock), array=array.view_of_constant())
    storage.is_outer = True  # so that it is still read at each call, and never written
    return Array(storage)


@on_values
def call_on_values(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Call one of pir's functions. If it fails, some operand may have to be known to Python."""
    session, tracers = current(), tracers_in(*args, *kwargs.values())
    callbacks = session.callbacks
    is_row_major = all(x.is_row_major for x in tracers if isinstance(x, Array))
    for as_constants in (False, True):
        values, options = map_arguments(partial(lower, as_constants=as_constants), args, kwargs)
        try:
            return lift(function(*values, **options), is_row_major)
        except Error as error:
            if session.callbacks != callbacks or isinstance(error, CallError):
                raise
            if as_constants or not any(isinstance(x, Array) and x.is_constant for x in tracers):
                numbers = [x.value for x in tracers if isinstance(x, Scalar)]
                for number in sorted(numbers, key=lambda x: x.type.is_inexact):
                    session.sources.try_static([number], error)
                raise


@contextmanager
def running_users_code() -> Iterator[None]:
    outer, thread.intercept = thread.intercept, current().intercept
    try:
        yield
    finally:
        thread.intercept = outer


def call_back(
    function: Callable[..., Any], args: Any, kwargs: Mapping[str, Any], is_inline: bool
) -> Any:
    """Call the user's function on copies of values.

    Unless it `is_inline`, its ops go into a region that cannot yield what it writes.
    """
    session = current()
    session.callbacks += 1

    def copied(x: Any) -> Any:
        if (
            type(x) is Value
            and x in session.constants
            and (source := session.constants[x]).is_constant
        ):
            return copy_of_constant(source)
        return copy_of_constant(seen(x)) if is_plain_array(x) else lift(x)

    with session.inside(session.region if is_inline else Region(session.region)):
        args, kwargs = map_arguments(copied, args, kwargs)
        with running_users_code():
            result = session.call(function, *args, **kwargs)
        return lower(
            map_leaves(lambda x: x.as_list() if isinstance(x := present(x), Proxy) else x, result)
        )
