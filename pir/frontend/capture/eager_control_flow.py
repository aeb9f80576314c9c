"""Loops and branches outside a trace. They run at once, so they can be debugged with print.

A loop owns the arrays of its state, so that its body may update them in place, as under `jit`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from pir.core.building.value import is_weak
from pir.core.building.weak_scalar import PYTHON_NUMBERS, WeakScalar, unwrapped
from pir.core.diagnostics.errors import Error
from pir.core.support.dlpack import is_on_gpu
from pir.dialects import pd_op
from pir.dialects.pd_op.support.promotion import common_dtype, convert
from pir.frontend.capture.arguments import is_numeric
from pir.frontend.trees import flatten, tree_map
from pir.interpreter.cuda.loading import import_cupy
from pir.interpreter.executor.feeds import as_feed

_in_eager_region = ContextVar("in_eager_region", default=False)


def owned(leaf: Any) -> Any:
    """A copy of an array, or for a Python number a stand-in with the operators of a traced one."""
    if is_weak(leaf):
        return WeakScalar(unwrapped(leaf))
    if isinstance(leaf, np.generic) or not is_numeric(leaf):
        return leaf
    array = as_feed(leaf)
    return array.copy() if is_on_gpu(array) else array.copy("K")


def _holds(test: Any) -> bool:
    if isinstance(test := unwrapped(test), bool | np.bool):
        return bool(test)
    test = import_cupy().from_dlpack(test).get() if is_on_gpu(test) else np.asarray(test)
    pd_op.if_.check_condition(pd_op.assign_value.infer(values=test))
    if test.any() != test.all():
        raise Error(
            "the condition has elements that disagree", hint="reduce it with any() or all()"
        )
    return bool(test.all())


def _as_region(run: Callable[[], Any]) -> Any:
    """The results of a loop or branch. Numbers stay stand-ins only inside another one."""
    is_nested = _in_eager_region.get()
    token = _in_eager_region.set(True)
    try:
        return run() if is_nested else tree_map(unwrapped, run())
    finally:
        _in_eager_region.reset(token)


def _promoted(before: Any, updated: Any) -> Any:
    """Outside a trace too, a Python number from the body takes the dtype of its loop variable."""
    before, updated = unwrapped(before), unwrapped(updated)
    if type(before) is type(updated) or not is_weak(updated):
        return updated
    if is_weak(before):
        return max(type(before), type(updated), key=PYTHON_NUMBERS.index)(updated)
    is_typed = isinstance(getattr(before, "dtype", None), np.dtype)
    if is_typed and common_dtype(before, updated) == before.dtype:
        return convert(updated, before.dtype)
    return updated


def run_loop(test: Callable[..., Any], step: Callable[..., Sequence[Any]], state: Any) -> Any:
    """`step` takes the state, and gives the leaves of the next one."""
    starts, structure = flatten(state)

    def run() -> Any:
        leaves = list(map(owned, starts))
        while _holds(test(*structure.build(leaves))):
            pairs = zip(leaves, step(*structure.build(leaves)))
            # Any other array may be the caller's, or share memory with another of the state.
            leaves = [old if new is old else owned(_promoted(old, new)) for old, new in pairs]
        return structure.build(leaves)

    return _as_region(run)


def run_branch(test: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
    taken = yes if _holds(test) else no
    return _as_region(lambda: tree_map(owned, taken()))
