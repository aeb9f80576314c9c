"""Trees, like JAX's pytrees: arrays nested in tuples, lists and dicts."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import count, repeat
from typing import Any, NamedTuple

from pir.core.building.builder import state
from pir.core.diagnostics.errors import Error


class Structure(NamedTuple):
    """The containers of a tree without its leaves. A leaf's `kind` is None."""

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
        return self.kind(items) if self.kind in _SEQUENCES else self.kind(*items)

    def parts(self) -> Iterator[Any]:
        """The classes and the keys of the containers."""
        yield from (self.kind, *self.keys)
        for child in self.children:
            yield from child.parts()

    def paths(self, prefix: tuple[Any, ...] = ()) -> Iterator[tuple[Any, ...]]:
        """For each leaf, the keys and positions that lead to it."""
        if self.kind is None:
            yield prefix
        for key, child in zip(self.keys or count(), self.children):
            yield from child.paths((*prefix, key))

    def leaves_of(self, tree: Any, what: str, hint: str | None = None) -> list[Any]:
        """The leaves of a tree that must be nested like this. Lists pass for tuples."""
        leaves: list[Any] = []
        if not self._collect(tree, leaves):
            details = f"expected {self}", f"found    {flatten(tree)[1]}"
            raise Error(f"{what} is not nested as it should be", *details, hint=hint)
        return leaves

    def _collect(self, tree: Any, leaves: list[Any]) -> bool:
        if self.kind is None:
            leaves.append(tree)
            return not _is_container(tree)
        if self.kind is type(None):
            return tree is None
        if self.kind in _MAPPINGS:
            if not isinstance(tree, dict) or tree.keys() != set(self.keys):
                return False
            tree = [tree[key] for key in self.keys]
        if not isinstance(tree, tuple | list) or len(tree) != len(self.children):
            return False
        return all(child._collect(item, leaves) for child, item in zip(self.children, tree))

    def __str__(self) -> str:
        return repr(self.build(repeat(...))).replace("Ellipsis", "x")


_LEAF = Structure(None)
_SEQUENCES = (tuple, list)
_MAPPINGS = (dict, OrderedDict)


def _is_container(tree: Any) -> bool:
    kind = type(tree)
    is_named_tuple = isinstance(tree, tuple) and hasattr(kind, "_fields")
    return kind in _SEQUENCES or kind in _MAPPINGS or tree is None or is_named_tuple


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _flatten_into(leaves, tree)


def _flatten_into(leaves: list[Any], tree: Any) -> Structure:
    """Not nested in `flatten`: a recursive closure is a cycle that would keep the leaves alive."""
    if not _is_container(tree):
        leaves.append(tree)
        return _LEAF
    keys, items = (tuple(tree), tree.values()) if isinstance(tree, dict) else ((), tree or ())
    return Structure(type(tree), keys, tuple([_flatten_into(leaves, item) for item in items]))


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
