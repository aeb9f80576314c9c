"""NumPy's functions on traced values: `np.sum(x)` calls `pir.sum(x)`."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from pir.core.building.value import NUMPY_FUNCTIONS, Tensor, Value
from pir.core.diagnostics.errors import Error
from pir.core.ir.dynamic_sizes import for_user
from pir.dialects.pd_op.shape.dynamic_shapes import product, size_of
from pir.dialects.pd_op.support.shape_rules import normalise_axes
from pir.frontend.array_api import (
    creation,
    dtypes,
    elementwise,
    linalg,
    manipulation,
    products,
    searching,
    statistics,
    ufuncs,
)
from pir.frontend.capture.callables import Function

_RENAMED = {
    "ddof": "correction",
    "a_min": "min",
    "a_max": "max",
    "reps": "repetitions",
    "newshape": "shape",
}
# pir's sort is stable, which suits every kind, and a value is never written, so need not be copied.
_IGNORED = {"kind", "copy"}


def _trace(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
    return statistics.sum(products.diagonal(x, offset, axis1, axis2), -1, dtype=dtype)


def _size(x: Tensor, axis: Any = None) -> Tensor:
    """A Python integer, which is traced if the size is dynamic."""
    count = product(size_of(x, k) for k in normalise_axes(axis, x.ndim))
    if isinstance(count, Value):
        count.weak = True
    return count


def _call(
    numpy_function: Function, pir_function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Leading arguments go by position, and the rest by name, since the two orders may differ."""
    wanted = inspect.signature(pir_function)
    args, kwargs = _by_name(numpy_function, wanted, args, kwargs)
    options = {_RENAMED.get(name, name): x for name, x in kwargs.items() if name not in _IGNORED}
    try:
        wanted.bind(*args, **options)
    except TypeError as error:
        raise Error(
            f"numpy.{numpy_function.__name__} of a traced value: {error}",
            hint=f"it takes ({', '.join(wanted.parameters)})",
        ) from None
    return pir_function(*args, **options)


def _by_name(
    numpy_function: Function,
    wanted: inspect.Signature,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    kinds = [parameter.kind for parameter in wanted.parameters.values()]
    if inspect.Parameter.VAR_POSITIONAL in kinds or isinstance(numpy_function, np.ufunc):
        return args, kwargs
    try:
        signature = inspect.signature(numpy_function)
    except ValueError:  # older NumPy has none for functions written in C
        return args, kwargs
    given = signature.bind(*args, **kwargs).arguments
    names = list(signature.parameters)[: max(kinds.count(inspect.Parameter.POSITIONAL_ONLY), 1)]
    leading = [given.pop(name) for name in names if name in given]
    extra = given.pop("kwargs", {})
    changed = {k: x for k, x in given.items() if x is not signature.parameters[k].default}
    return leading, changed | extra


def _register() -> None:
    families = creation, dtypes, elementwise, manipulation, products, searching, statistics
    exports = [(np, family, family.__all__) for family in families]
    exports += [(np, ufuncs, dir(ufuncs)), (np.linalg, linalg, linalg.__all__)]
    functions: dict[Any, Function] = {
        getattr(numpy_module, name): getattr(module, name)
        for numpy_module, module, names in exports
        for name in names
        if callable(getattr(numpy_module, name, None))
    }
    functions |= {
        np.trace: _trace,
        np.amax: statistics.max,
        np.amin: statistics.min,
        np.around: elementwise.round,
        np.shape: lambda x: tuple(map(for_user, x.shape)),
        np.ndim: lambda x: x.ndim,
        np.size: _size,
    }
    for numpy_function, pir_function in functions.items():
        NUMPY_FUNCTIONS[numpy_function] = partial(_call, numpy_function, pir_function)


_register()
