"""Trees, like JAX's pytrees: arrays nested in tuples, lists, dicts, dataclasses and the like."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from functools import partial
from itertools import count
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pir.core.building.builder import state
from pir.core.diagnostics.cycles import refuse_cycles
from pir.core.diagnostics.errors import Error
from pir.core.support.instances import (
    attributes_of,
    blank,
    has_only_attributes,
    set_attributes,
)

Class = TypeVar("Class", bound=type)


class Structure(NamedTuple):
    """The containers of a tree without its leaves. A leaf's `kind` is None.

    In a function's results, `kind` may also be a function that makes an object of the children.
    """

    kind: Any
    keys: tuple[Any, ...] = ()
    children: tuple[Structure, ...] = ()

    def build(self, leaves: Iterable[Any]) -> Any:
        return self._build(iter(leaves))

    def build_with(self, leaves: Sequence[Any], replaced: Mapping[int, Any]) -> Any:
        """The tree of `leaves`, with those at the positions in `replaced` substituted."""
        return self.build(replaced.get(position, leaf) for position, leaf in enumerate(leaves))

    def _build(self, leaves: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(leaves)
        return self.container([child._build(leaves) for child in self.children])

    def container(self, items: Sequence[Any]) -> Any:
        if self.kind in _MAPPINGS:
            return self.kind(zip(self.keys, items))
        if self.kind in _SEQUENCES:
            return self.kind(items)
        if not self.is_object:
            return self.kind(*items)
        set_children(node := blank(self.kind), self.keys, items)  # __init__ may expect real arrays
        return node

    @property
    def is_object(self) -> bool:
        """Whether its keys name attributes."""
        is_class = isinstance(self.kind, type)
        return is_class and not (self.kind in _BUILT_IN or issubclass(self.kind, tuple))

    def paths(self, prefix: tuple[Any, ...] = ()) -> Iterator[tuple[Any, ...]]:
        """For each leaf, the keys and positions that lead to it."""
        if self.kind is None:
            yield prefix
        for key, child in zip(self.keys or count(), self.children):
            yield from child.paths((*prefix, key))

    def leaves_of(
        self, tree: Any, what: str, hint: str | None = None, may_be_none: bool = False
    ) -> list[Any]:
        """The leaves of a tree that must be nested like this. Lists pass for tuples."""
        leaves: list[Any] = []
        if not self._collect(tree, leaves, may_be_none):
            details = f"expected {self}", f"found    {flatten(tree)[1]}"
            raise Error(f"{what} is not nested as it should be", *details, hint=hint)
        return leaves

    def _collect(self, tree: Any, leaves: list[Any], may_be_none: bool) -> bool:
        if self.kind is None:
            leaves.append(tree)
            return may_be_none if tree is None else not is_container(tree)
        if self.kind is type(None):
            return tree is None
        if is_object := self.is_object:
            tree = attributes_of(tree) if type(tree) is self.kind else None
        if is_object or self.kind in _MAPPINGS:
            if not isinstance(tree, dict) or tree.keys() != set(self.keys):
                return False
            tree = [tree[key] for key in self.keys]
        if not isinstance(tree, tuple | list) or len(tree) != len(self.children):
            return False
        return all(
            child._collect(item, leaves, may_be_none) for child, item in zip(self.children, tree)
        )

    def __str__(self) -> str:
        if self.is_object:  # its own repr may compute with its attributes
            fields = (f"{key}={child}" for key, child in zip(self.keys, self.children))
            return f"{self.kind.__name__}({', '.join(fields)})"
        return "x" if self.kind is None else repr(self.container(list(map(_Text, self.children))))


class _Text(str):
    __repr__ = str.__str__


_LEAF = Structure(None)
_SEQUENCES = (tuple, list)
_MAPPINGS = (dict, OrderedDict)
_BUILT_IN = (*_SEQUENCES, *_MAPPINGS, type(None))
_USUAL_LEAVES = (np.ndarray, float, int)
_registered: set[type] = set()


def register_tree(cls: Class) -> Class:
    """Let pir look into the instances of `cls` and its subclasses, as it does into dataclasses.

    Their attributes are traced and differentiated. Copies are made without calling `__init__`.
    """
    if not (isinstance(cls, type) and has_only_attributes(cls)):
        raise Error(f"register_tree takes a class that keeps all in attributes, not {cls!r:.60}")
    _registered.add(cls)
    return cls


def is_container(x: Any) -> bool:
    """It asks `type(x)`, since a traced value may pose as another class to `isinstance`."""
    if (kind := type(x)) in _USUAL_LEAVES:
        return False
    if kind in _BUILT_IN:
        return True
    if issubclass(kind, tuple):
        return hasattr(kind, "_fields")
    if _registered.isdisjoint(kind.__mro__) and (
        not hasattr(kind, "__dataclass_fields__")
        or any(base.__module__.startswith(("pir.", "xdsl.")) for base in kind.__mro__)
    ):
        return False
    return has_only_attributes(kind) and not issubclass(kind, Enum)


def children(node: Any) -> tuple[tuple[Any, ...], Sequence[Any]]:
    """The keys and the items of a container. A sequence has no keys, and is its own items."""
    if node is None or issubclass(type(node), _SEQUENCES):
        return (), node or ()
    named = node if type(node) in _MAPPINGS else attributes_of(node)
    return tuple(named), tuple(named.values())


def set_children(node: Any, keys: Sequence[Any], items: Sequence[Any]) -> None:
    """Replace the contents of a list, a dict or an object in place."""
    if type(node) is list:
        node[:] = items
    elif type(node) in _MAPPINGS:
        node.clear()
        node.update(zip(keys, items, strict=True))
    elif node is None or issubclass(type(node), tuple):
        raise Error(f"a {type(node).__name__} cannot be changed in place")
    else:
        set_attributes(node, dict(zip(keys, items, strict=True)))


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    try:
        return leaves, _flatten_into(leaves, tree)
    except RecursionError:
        refuse_cycles(tree, lambda x: children(x)[1] if is_container(x) else ())
        raise


def _flatten_into(leaves: list[Any], tree: Any) -> Structure:
    """Not nested in `flatten`: a recursive closure is a cycle that would keep the leaves alive."""
    if not is_container(tree):
        leaves.append(tree)
        return _LEAF
    keys, items = children(tree)
    return Structure(type(tree), keys, tuple([_flatten_into(leaves, item) for item in items]))


def flatten_only(tree: Any, is_leaf: Callable[[Any], bool]) -> tuple[list[Any], Structure]:
    """Like `flatten`, but the other leaves stay in the structure."""
    leaves, structure = flatten(tree)
    remaining = iter(leaves)

    def closed(node: Structure) -> Structure:
        if node.kind is not None:
            return node._replace(children=tuple(map(closed, node.children)))
        return node if is_leaf(leaf := next(remaining)) else constant(leaf)

    return list(filter(is_leaf, leaves)), closed(structure)


def constant(value: Any) -> Structure:
    """It has no leaves, and builds `value`."""
    return Structure(partial(_same, value))


def _same(value: Any) -> Any:
    return value


def tree_map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """`function` of each leaf of `tree` and of the matching leaves of `others`, nested alike."""
    leaves, structure = flatten(tree)
    columns = [structure.leaves_of(other, "an argument of tree_map") for other in others]
    results, outer = [], state.tree_path
    try:
        for path, *arguments in zip(structure.paths(outer), leaves, *columns):
            state.tree_path = path  # by which collectives tell leaves of one type apart
            results.append(function(*arguments))
    finally:
        state.tree_path = outer
    return structure.build(results)
