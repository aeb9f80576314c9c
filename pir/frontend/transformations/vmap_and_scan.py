"""Mapping over a leading axis: batched with `vmap`, or sequentially with `scan`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from pir.batching.batcher import batch_results
from pir.core.building.builder import is_building
from pir.core.building.transactions import atomic
from pir.core.building.value import Tensor, Value, is_weak
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import DYNAMIC
from pir.core.operation import Op, block_of, parent_of
from pir.dialects import pd_op
from pir.dialects.pd_op.support.batching import Batched
from pir.frontend.array_api.manipulation import moveaxis
from pir.frontend.capture.callables import Function, require_callable, require_takes
from pir.frontend.capture.control_flow import fori_loop
from pir.frontend.capture.eager_control_flow import owned
from pir.frontend.capture.tracing import as_value, flatten_values, users
from pir.frontend.jit import jit
from pir.frontend.transformations.derivatives import compiled_outside_traces
from pir.frontend.trees import children, flatten, is_container, tree_map
from pir.transforms.loop_utils import stack_rows


def _with_same_rows(arrays: Sequence[Tensor], caller: str) -> list[Tensor]:
    """Check that the leading sizes agree. Dynamic ones are compared at run time."""
    if not arrays:
        raise Error(f"{caller} needs at least one array to map over")
    if any(x.ndim == 0 for x in arrays):
        raise Error(f"{caller} cannot map over a scalar")
    problem = f"{caller} maps over arrays with different numbers of rows"
    if len(counts := {x.shape[0] for x in arrays} - {DYNAMIC}) > 1:
        raise Error(f"{problem}: {sorted(counts)}")
    like = max(arrays, key=lambda x: x.shape[0])
    return [x if x is like else pd_op.check_sizes(x, like, 0, problem) for x in arrays]


def _axes_for(axes: Any, tree: Any, what: str) -> list[Any]:
    """An axis or None for each leaf. One given for a container applies to all its leaves."""
    if axes is None or isinstance(axes, int | np.integer):
        return [axes] * len(flatten(tree)[0])
    if is_container(axes) and is_container(tree):  # a dict may also name an object's attributes
        by_key, (keys, items) = dict(zip(*children(axes))), children(tree)
        if by_key.keys() == set(keys) and len(keys) == len(items) == len(children(axes)[1]):
            return [axis for key, x in zip(keys, items) for axis in _axes_for(by_key[key], x, what)]
    if isinstance(axes, tuple | list) and isinstance(tree, tuple | list) and len(axes) == len(tree):
        return [axis for pair in zip(axes, tree) for axis in _axes_for(*pair, what)]
    raise Error(f"{what} {axes!r} does not match {flatten(tree)[1]}")


def _move_axis(x: Tensor, source: int, target: int) -> Tensor:
    return x if source == target == 0 else moveaxis(x, source, target)


def vmap(function: Function, in_axes: Any = 0, out_axes: Any = 0) -> Function:
    """`function` of each slice along `in_axes`, with the results stacked along `out_axes`.

    Each is an axis, or one for each argument or result. An argument whose axis is None is shared,
    as keyword arguments are. A result whose axis is None must be the same for all slices.
    """
    require_callable(function, "vmap")

    @atomic
    @functools.wraps(function, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = flatten(args)
        axes = {k: a for k, a in enumerate(_axes_for(in_axes, args, "in_axes")) if a is not None}
        arrays = [as_value(leaves[k], "an argument of vmap") for k in axes]
        arrays = [_move_axis(x, axis, 0) if x.ndim else x for x, axis in zip(arrays, axes.values())]
        arrays = _with_same_rows(arrays, "vmap")
        returned = []

        def one_element(rows: Sequence[Value]) -> Sequence[Value]:
            given = dict(zip(axes, rows))
            returned.append(
                users(function)(
                    *structure.build(given.get(*x) for x in enumerate(leaves)), **kwargs
                )
            )
            return flatten_values(returned[0], "the function's result")[0]

        def placed(result: Batched, axis: int | None) -> Tensor:
            if axis is None and result.varies:
                raise Error("out_axes is None for a result that depends on a mapped argument")
            return result.value if axis is None else _move_axis(result.stacked(), 0, axis)

        results = batch_results(one_element, arrays)
        targets = _axes_for(out_axes, returned[0], "out_axes")
        return flatten(returned[0])[1].build(map(placed, results, targets))

    return compiled_outside_traces(mapped)


def _as_row(y: Any) -> Tensor:
    if is_building():
        return as_value(y, "the body's result")
    # A Python number takes the dtype of the other rows. A later iteration may write to an array.
    return y if is_weak(y) else owned(as_value(y, "the body's result"))


@atomic
def scan(
    body: Function,
    carry: Any,
    xs: Any = None,
    checkpoints: int | None = None,
    *,
    length: Any = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """`for x in xs: carry, y = body(carry, x)`, giving the last carry and the `y`s stacked.

    Without `xs`, it makes `length` iterations, in which `x` is None. With `reverse` it goes from
    the last row to the first, and each `y` stays in the row of its `x`.
    """
    require_takes(body, "the body of scan", 2, "lambda carry, x: (carry, y)")
    if reverse:
        rows, structure = flatten_values(xs, "what scan maps over")
        flipped = structure.build(x[::-1] if x.ndim else x for x in rows)
        carry, ys = scan(body, carry, flipped, checkpoints, length=length)
        return carry, tree_map(lambda y: y[::-1], ys)
    arrays, structure = flatten_values(xs, "what scan maps over")
    if not arrays and length is None:
        raise Error("scan needs at least one array to map over, or a `length`")
    counted = [] if length is None else [pd_op.full_with_tensor([length], False, bool)]
    arrays = _with_same_rows([*arrays, *counted], "scan")
    arrays = arrays if is_building() else list(map(owned, arrays))
    iterations: list[tuple[Tensor, Any]] = []

    def step(i: Tensor, carry: Any) -> tuple[Any]:
        pair = users(body)(
            carry, structure.build(x[i] for x in arrays[: len(arrays) - len(counted)])
        )
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise Error("the body of scan must return (carry, y)", hint="y may be None")
        iterations.append((i, tree_map(_as_row, pair[1])))
        return (pair[0],)

    if not is_building() and len(arrays[0]) == 0:  # only a trace can tell the shape of `y`
        empty: tuple[Any, Any] = jit(lambda *both: scan(body, *both, length=0))(carry, xs)
        return empty
    (carry,) = fori_loop(0, pd_op.numel(arrays[0], 0), step, (carry,), checkpoints)
    if not is_building():
        return carry, tree_map(lambda *rows: pd_op.stack(rows), *(y for _, y in iterations))
    position, ys = iterations[-1]  # the body is traced again until the carry's dtypes converge
    loop = cast(Op, parent_of(block_of(position.ssa)))
    rows, results = flatten(ys)
    return carry, results.build(stack_rows(loop, position, rows, arrays[0]))
