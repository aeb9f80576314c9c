"""Checks around a user's kernel, since native code relies on its result types and aliasing."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from pir.core.definition.signature import unpack
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import Array, TensorType
from pir.core.support.dlpack import copy_to

if TYPE_CHECKING:
    from pir.core.definition.op_def import Namespace, OpDef, Rule


def checked(definition: OpDef, kernel: Rule) -> Rule:
    """`kernel` on read-only operands, with its results checked against `infer` and copied.

    The copy makes it safe to return an operand, or an array that the kernel keeps.
    """

    @functools.wraps(kernel)
    def run(xp: Namespace, *arrays: Array, **attrs: Any) -> Any:
        memory = {name: attrs.pop(name) for name in ("out", "inplace") if name in attrs}
        types = [TensorType(x.shape, x.dtype) for x in arrays]
        expected: Any = definition.result_types(types, attrs)
        if xp is np and not memory:
            arrays = tuple(map(_read_only, arrays))
        try:
            found = kernel(xp, *arrays, **attrs, **memory)
        except TypeError as mismatch:
            if xp is np:
                raise
            hint = "write it with `xp`, or set needs_host = True on the op"
            raise Error(f"its kernel fails on CuPy's arrays: {mismatch}", hint=hint) from mismatch
        results = [x if memory else copy_to(xp, x) for x in unpack(found)]
        if len(results) != len(expected) or not all(map(_is_of, results, expected)):
            error = Error(
                "its kernel does not return what `infer` promises",
                f"promised {_listed(expected)}",
                f"returned {_listed(results)}",
                hint="correct `infer`, or reshape or convert the result in `kernel`",
            )
            error.op_name = definition.name
            raise error
        return results[0] if len(results) == 1 else tuple(results)

    return run


def _read_only(x: Array) -> Array:
    view = np.asarray(x).view()
    view.flags.writeable = False
    return view


def _is_of(x: Array, kind: TensorType) -> bool:
    return bool(x.dtype == kind.dtype) and kind.accepts(kind.with_shape(x.shape))


def _listed(tensors: Any) -> str:
    return ", ".join(f"{x.dtype} of shape {list(x.shape)}" for x in tensors) or "nothing"
