"""The family of ops that pass values to Python, from native code too."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from pir.core.definition import Emitter, Namespace, NativeTensor, OpDef
from pir.core.ir.attributes import Labelled
from pir.core.ir.traits import Trait
from pir.core.ir.types import Array, TensorType


class _Progress(threading.local):
    """How many probes this thread has reached, and how many have had their effect."""

    reached = done = 0

    @contextmanager
    def again_from(self, reached: int) -> Iterator[None]:
        """For a run that starts over, and must not print what it has printed."""
        failed_at, self.reached = self.reached, reached
        try:
            yield
        finally:
            self.reached = max(self.reached, failed_at)


progress = _Progress()


class Probe(OpDef):
    """Declare `infer` and `observe(*arrays, **attrs)`, which must copy what it keeps."""

    observe: Callable[..., None]

    has_effect = needs_host = True
    traits = {Trait.REREADS_OPERANDS}
    differentiable = False

    def kernel(self, xp: Namespace, *arrays: Array, **attrs: Any) -> None:
        progress.reached += 1
        if progress.reached > progress.done:
            progress.done = progress.reached
            given = (np.asarray(x) if isinstance(x, np.generic) else x for x in arrays)
            self.observe(*given, **attrs)

    def native_shape(self, g: Emitter, *operands: NativeTensor, **attrs: Any) -> None:
        return None

    def native(self, g: Emitter, results: tuple[()], *operands: NativeTensor, **attrs: Any) -> None:
        g.call_host(partial(Probe.kernel, self, np, **attrs), *operands)


class Watch(Probe):
    """Show `values` to a listener of `pir.debug.intermediates` or `pir.profile`."""

    def infer(self, *values: TensorType, listener: str) -> None:
        return None

    def observe(self, *arrays: Array, listener: str) -> None:
        if isinstance(listener, Labelled):  # a listener parsed from text has no callback
            listener.attached(*arrays)


watch = Watch("debug.watch")
