"""Searching graphs, such as that of the flows of data which ops declare."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeAlias, TypeVar

# Data moves from each of the sources to each of the targets: SSA values, or slots of a stack.
Flow: TypeAlias = tuple[Sequence[Hashable], Sequence[Hashable]]
Node = TypeVar("Node", bound=Hashable)


def reachable(start: Iterable[Node], successors: Callable[[Node], Iterable[Node]]) -> set[Node]:
    found = set(start)
    pending = list(found)
    while pending:
        for node in successors(pending.pop()):
            if node not in found:
                found.add(node)
                pending.append(node)
    return found


class FlowGraph:
    """Each flow is a node too, by its number, which keeps the graph linear in the program."""

    def __init__(self, flows: Iterable[Flow]) -> None:
        self._downstream: defaultdict[Hashable, list[Hashable]] = defaultdict(list)
        self._upstream: defaultdict[Hashable, list[Hashable]] = defaultdict(list)
        for number, (sources, targets) in enumerate(flows):
            self._upstream[number], self._downstream[number] = list(sources), list(targets)
            for source in sources:
                self._downstream[source].append(number)
            for target in targets:
                self._upstream[target].append(number)

    def downstream_of(self, nodes: Iterable[Hashable]) -> set[Hashable]:
        return reachable(nodes, self._downstream.__getitem__)

    def upstream_of(self, nodes: Iterable[Hashable]) -> set[Hashable]:
        return reachable(nodes, self._upstream.__getitem__)
