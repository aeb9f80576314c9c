"""What pir calls in place of a function of NumPy or SciPy that is given traced values."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pir.core.diagnostics.errors import Error
from pir.core.ir.registry import DEFINITIONS, lookup

#: By the original's public name, so that SciPy need not be imported. `pir.frontend.library` fills
#: it. Most take `(original, args, kwargs)`, and the methods of ufuncs take the ufunc first.
COUNTERPARTS: dict[str, Callable[..., Any]] = {}
_MODULES = (
    "numpy", "numpy.linalg", "numpy.fft", "numpy.lib.stride_tricks", "numpy.polynomial.polynomial",
    "scipy.special", "scipy.linalg", "scipy.fft",
)  # fmt: skip


def counterpart_of(function: Any) -> Callable[..., Any] | None:
    name = getattr(function, "__name__", None)
    for module in _MODULES:
        found = COUNTERPARTS.get(f"{module}.{name}")
        if found and getattr(sys.modules.get(module), str(name), None) is function:
            call = partial(found, function)
            return lambda *args, **kwargs: call(args, kwargs)
    return None


def is_sparse(x: Any) -> bool:
    return type(x).__module__.startswith("scipy.sparse") and hasattr(x, "tocoo")


def call_ufunc(ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
    if "out" in options or method == "at":
        raise Error(
            "a NumPy array cannot be updated in place with a traced value",
            hint="write `a = a + x` instead of `a += x`",
        )
    if method != "__call__":
        return COUNTERPARTS[f"ufunc.{method}"](ufunc, *inputs, **options)
    if (dtype := options.pop("dtype", None)) is not None:
        inputs = tuple(lookup("pd_op.cast")(x, dtype) for x in inputs)
    for definition in DEFINITIONS.values():
        if definition.ufunc is ufunc and not options:
            return definition(*inputs)
    if counterpart := counterpart_of(ufunc):
        return counterpart(*inputs, **options)
    raise Error(
        f"pir has no op for the ufunc {ufunc.__name__}({', '.join(['...', *options])})",
        hint="write it with other functions, or make it an op with pir.define_op",
    )
