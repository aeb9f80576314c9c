"""Which function stands for each of NumPy's and SciPy's, and how it gets its arguments."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from pir.core.building.counterparts import COUNTERPARTS
from pir.core.building.transactions import array_function
from pir.core.building.value import Tensor, Value
from pir.core.diagnostics.errors import Error
from pir.core.ir.dynamic_sizes import for_user
from pir.dialects.pd_op.shape.dynamic_shapes import product, size_of
from pir.dialects.pd_op.support.shape_rules import normalise_axes
from pir.frontend.array_api import (
    creation,
    dtypes,
    elementwise,
    fft,
    linalg,
    manipulation,
    products,
    searching,
    sets,
    statistics,
    ufuncs,
)
from pir.frontend.capture.callables import Function
from pir.frontend.library import (
    calculus,
    counting,
    grids,
    mathematics,
    polynomials,
    quantiles,
    rearranging,
    reductions,
    scipy_fft,
    scipy_linalg,
    scipy_special,
    selection,
    sparse,
    ufunc_methods,
)

_RENAMED = {
    "ddof": "correction",
    "a_min": "min",
    "a_max": "max",
    "reps": "repetitions",
    "newshape": "shape",
}
# pir's sort is stable, which suits every kind, and a value is never written, so need not be copied.
_IGNORED = {"kind", "copy", "subok", "check_finite", "workers", "plan", "lapack_driver", "driver"}
_IGNORED |= {"overwrite_a", "overwrite_b", "overwrite_x", "overwrite_input", "sorted"}
_LIKE_SCIPYS = ["cho_factor", "cho_solve", "det", "expm", "lu_factor", "lu_solve", "norm"]
_LIKE_SCIPYS += ["solve_triangular", "svd", "svdvals", "eig", "eigvals"]


def _trace(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
    return statistics.sum(products.diagonal(x, offset, axis1, axis2), -1, dtype=dtype)


def _size(x: Tensor, axis: Any = None) -> Tensor:
    """A Python integer, which is traced if the size is dynamic."""
    count = product(size_of(x, k) for k in normalise_axes(axis, x.ndim))
    if isinstance(count, Value):
        count.weak = True
    return count


def _call(
    name: str, own: Function, theirs: Function, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Leading arguments go by position, and the rest by name, since the two orders may differ."""
    wanted = inspect.signature(own)
    args, kwargs = _by_name(theirs, wanted, args, kwargs)
    options = {
        key if key in wanted.parameters else _RENAMED.get(key, key): x
        for key, x in kwargs.items()
        if key in wanted.parameters or key not in _IGNORED
    }
    try:
        wanted.bind(*args, **options)
    except TypeError as error:
        hint = f"it takes ({', '.join(wanted.parameters)})"
        raise Error(f"{name} of a traced value: {error}", hint=hint) from None
    return array_function(own)(*args, **options)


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


def _register(library: str, functions: Mapping[str, Function]) -> None:
    for name, own in functions.items():
        COUNTERPARTS[f"{library}.{name}"] = partial(_call, f"{library}.{name}", own)


def _exports(*modules: Any) -> dict[str, Function]:
    return {name: getattr(module, name) for module in modules for name in module.__all__}


_register("numpy", {name: x for name, x in vars(ufuncs).items() if callable(x)})
_register("numpy", _exports(creation, dtypes, elementwise, manipulation, products, searching, sets))
_register("numpy", _exports(statistics, calculus, counting, grids, mathematics, polynomials))
_register("numpy", _exports(quantiles, rearranging, reductions, selection))
_register(
    "numpy",
    {
        "trace": _trace,
        "around": elementwise.round,
        "shape": lambda x: tuple(map(for_user, x.shape)),
        "ndim": lambda x: x.ndim,
        "size": _size,
    },
)
_register("numpy.lib.stride_tricks", {"sliding_window_view": rearranging.sliding_window_view})
_register("numpy.polynomial.polynomial", {"polyval": polynomials.from_lowest_power})
_register("numpy.linalg", _exports(linalg))
_register("numpy.fft", _exports(fft))
_register("scipy.fft", _exports(fft, scipy_fft))
_register("scipy.linalg", _exports(scipy_linalg) | {x: getattr(linalg, x) for x in _LIKE_SCIPYS})
_register("scipy.special", _exports(scipy_special) | scipy_special.OPS)
COUNTERPARTS.update({f"ufunc.{name}": x for name, x in _exports(ufunc_methods).items()})
COUNTERPARTS["scipy.sparse.matmul"] = sparse.matmul
