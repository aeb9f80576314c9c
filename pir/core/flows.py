"""Following data along the flows that ops declare."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable

from pir.core.definition import Flow
from pir.core.operation import reachable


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
