"""`InterpreterCore`: feeds in, fetches out, parameters in a scope."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from pir.core.building.operands import as_array
from pir.core.definition.inputs_outputs import inputs_of, outputs_of
from pir.core.diagnostics.errors import Error
from pir.core.diagnostics.tracebacks import public, shorten
from pir.core.ir.types import Array
from pir.core.operation import Op, move_before
from pir.core.program import Program, as_program
from pir.core.support.dlpack import on_host
from pir.dialects import builtin, pd_op
from pir.interpreter.cuda.device import Device
from pir.interpreter.executor.executable import Executable
from pir.interpreter.executor.feeds import check_names, conform
from pir.interpreter.scope import Scope


class InterpreterCore:
    """Runs a kernel program, as it was when the core was made.

    A parameter that `scope` lacks starts from the value in the program.
    """

    @public
    def __init__(self, kernels: Program, scope: Scope | None = None) -> None:
        if not isinstance(scope, Scope | None):
            raise Error(
                f"expected a Scope, not {type(scope).__name__}", hint="use pir.Scope(arrays)"
            )
        as_program(kernels).verify()
        self.scope = Scope() if scope is None else scope
        self._source = kernels.clone()
        block = self._source.block
        inputs = inputs_of(block)
        self._feeds = {op.attrs["name"]: op for op in inputs if op.definition is pd_op.data}
        self._parameters = {
            op.attrs["name"]: op for op in inputs if op.definition is builtin.parameter
        }
        for op in reversed(self._feeds.values()):  # so that a run passes them first
            if op is not block.first_op:
                move_before(op, cast(Op, block.first_op))
        outputs = outputs_of(block)
        self._outputs = [op.attrs["name"] for op in outputs]
        self._is_fetched = [op.definition is pd_op.fetch for op in outputs]
        self._only_fetches = all(self._is_fetched)
        # The fast entry of the version that ran last. It returns None for other types.
        self._latest: Callable[..., tuple[Array, ...] | None] = lambda *arrays: None
        self._prepare()
        for name, op in self._parameters.items():
            if name not in self.scope:
                self.scope[name] = op.attrs["value"]

    def __reduce__(self) -> tuple[Any, ...]:
        return InterpreterCore, (self._source, self.scope)

    def __repr__(self) -> str:
        feeds = ", ".join(f"{name}: {op.results[0].type}" for name, op in self._feeds.items())
        fetches = ", ".join(self._source.fetches)
        return f"<InterpreterCore ({feeds}) -> ({fetches}), {len(self._parameters)} parameters>"

    def _prepare(self) -> None:
        self._executable = Executable(self._source)
        self._latest = self._executable.strict

    def _program_for(self, arrays: Sequence[Array]) -> Program:
        return self._source

    def _run(self, arrays: Sequence[Array]) -> tuple[Array, ...]:
        return self._executable(self._placed(arrays, self._executable.device))

    def _arrays(self, feed: Mapping[str, Any]) -> list[Array]:
        check_names(feed, self._feeds)
        held, parameters = self.scope.arrays, self._parameters.items()
        return [
            *(conform(feed[name], op) for name, op in self._feeds.items()),
            *(conform(held[k] if k in held else op.attrs["value"], op) for k, op in parameters),
        ]

    def _placed(self, arrays: Sequence[Array], device: Device | None) -> list[Array]:
        """Parameters move to a device and stay there. A run on the host gets copies."""
        feeds, parameters = arrays[: len(self._feeds)], arrays[len(self._feeds) :]
        if device is None:
            return [*map(as_array, feeds), *map(on_host, parameters)]
        parameters = list(map(device.hold, parameters))
        held = self.scope.arrays
        held.update((name, x) for name, x in zip(self._parameters, parameters) if name in held)
        return [*feeds, *parameters]

    @public
    def kernel_program(self, feed: Mapping[str, Any] | None = None) -> Program:
        """The kernel program that runs; `feed` is needed only where it depends on the shapes."""
        return self._program_for(() if feed is None else self._arrays(feed)).clone()

    def run(self, feed: Mapping[str, Any] | None = None) -> dict[str, Array]:
        """The fetched arrays by name, in the order of the fetches."""
        feed, held, results = {} if feed is None else feed, self.scope.arrays, None
        try:
            if type(feed) is dict and len(feed) == len(self._feeds):
                feeds, parameters = map(feed.get, self._feeds), map(held.get, self._parameters)
                results = self._latest(*feeds, *parameters)
            if results is None:
                results = self._run(self._arrays(feed))
        except BaseException as error:  # `public` would cost time on every call
            shorten(error)
            raise
        if self._only_fetches:
            return dict(zip(self._outputs, results))
        fetched: dict[str, Array] = {}
        for name, is_fetched, array in zip(self._outputs, self._is_fetched, results):
            (fetched if is_fetched else held)[name] = array
        return fetched
