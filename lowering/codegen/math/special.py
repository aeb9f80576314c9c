"""SciPy's special functions, called lane by lane through the C pointers of `cython_special`."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable
from functools import cache, partial

from pir.core.diagnostics.errors import Error
from pir.core.ir.types import FLOAT64
from pir.lowering.codegen.llvm.imports import imported
from pir.lowering.codegen.llvm.vector import Operand, Vector, unify

_WORK_PER_CALL = 100  # in instructions, for the decision to use threads


def __getattr__(name: str) -> Callable[..., Vector]:
    if name.startswith("_"):
        raise AttributeError(name)
    return partial(_call, name)


def _call(name: str, *operands: Operand) -> Vector:
    x, *_ = lanes = unify(*operands)
    fn, wide = x.fn, [each.astype(FLOAT64) for each in lanes]
    function, result = imported(fn, _address(name, len(wide))), wide[0]
    for lane in range(min(x.width, fn.active) if isinstance(fn.active, int) else x.width):
        arguments = ", ".join(str(each if x.width == 1 else each.part(lane, 1)) for each in wide)
        found = fn.emit(f"call double {function}({arguments}, i32 0)")
        fn.work += _WORK_PER_CALL
        if x.width == 1:
            return Vector(fn, found, FLOAT64).astype(x.dtype)
        result = result.like(f"insertelement {result}, double {found}, i32 {lane}")
    return result.astype(x.dtype)


@cache
def _address(name: str, count: int) -> int:
    """Cython exports each variant of a function in a capsule that is named by its signature."""
    from scipy.special import cython_special

    signature = f"double ({'double, ' * count}int __pyx_skip_dispatch)".encode()
    is_named, pointer = (
        ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)((symbol, ctypes.pythonapi))
        for result, symbol in (
            (ctypes.c_int, "PyCapsule_IsValid"),
            (ctypes.c_void_p, "PyCapsule_GetPointer"),
        )
    )
    for exported, capsule in cython_special.__pyx_capi__.items():
        if re.fullmatch(rf"(__pyx_fuse_\d(_\d)*)?{name}", exported) and is_named(
            capsule, signature
        ):
            return int(pointer(capsule, signature))
    raise Error(f"SciPy has no C function {name} of {count} floats")
