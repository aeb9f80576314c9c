"""`InterpreterCore`: feeds in, fetches out, parameters in a scope."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from pir.core.boundary import inputs_of, outputs_of
from pir.core.errors import Error
from pir.core.program import Program, as_program
from pir.core.types import Array
from pir.dialects import builtin, pd_op
from pir.interpreter.executable import Executable
from pir.interpreter.feeds import check_names, conform
from pir.interpreter.scope import Scope


class InterpreterCore:
    """Runs a kernel program, as it was when the core was made.

    A parameter that `scope` lacks starts from the value in the program.
    """

    def __init__(self, kernels: Program, scope: Scope | None = None) -> None:
        if not isinstance(scope, Scope | None):
            raise Error(
                f"expected a Scope, not {type(scope).__name__}", hint="use pir.Scope(arrays)"
            )
        as_program(kernels).verify()
        self.scope = Scope() if scope is None else scope
        self._source = kernels.clone()
        block = self._source.block
        self._inputs = [
            (op.attrs["name"], op.definition is pd_op.data, op) for op in inputs_of(block)
        ]
        self._outputs = [
            (op.attrs["name"], op.definition is pd_op.fetch) for op in outputs_of(block)
        ]
        self._feed_names = dict.fromkeys(name for name, is_fed, _ in self._inputs if is_fed).keys()
        self._prepare()
        for name, _, op in self._inputs:
            if op.definition is builtin.parameter and name not in self.scope:
                self.scope[name] = op.attrs["value"]

    def _prepare(self) -> None:
        self._executable = Executable(self._source)

    def _executable_for(self, arrays: Sequence[Array]) -> Executable:
        return self._executable

    def _arrays(self, feed: Mapping[str, Any] | None) -> list[Array]:
        feed = {} if feed is None else feed
        if type(feed) is not dict or feed.keys() != self._feed_names:
            check_names(feed, self._feed_names)
        held = self.scope.arrays
        return [
            conform(feed[name] if is_fed else held[name] if name in held else op.attrs["value"], op)
            for name, is_fed, op in self._inputs
        ]

    def kernel_program(self, feed: Mapping[str, Any] | None = None) -> Program:
        """The kernel program that runs; `feed` is needed only where it depends on the shapes."""
        return self._executable_for(() if feed is None else self._arrays(feed)).program.clone()

    def run(self, feed: Mapping[str, Any] | None = None) -> dict[str, Array]:
        """The fetched arrays by name, in the order of the fetches."""
        arrays = self._arrays(feed)
        fetched: dict[str, Array] = {}
        for (name, is_fetched), array in zip(self._outputs, self._executable_for(arrays)(arrays)):
            (fetched if is_fetched else self.scope.arrays)[name] = array
        return fetched
