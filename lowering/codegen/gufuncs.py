"""Calls of the C loop of one of NumPy's generalised ufuncs, with no Python in between."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING

import numpy as np

from pir.core.ir.types import INT64
from pir.lowering.codegen.host import address_of
from pir.lowering.codegen.llvm.affine import as_vector
from pir.lowering.codegen.llvm.imports import imported
from pir.lowering.codegen.tensors.sizes import estimate
from pir.lowering.codegen.tensors.tensor import Memory, reused_on_stack

if TYPE_CHECKING:
    from pir.lowering.codegen.emitter import Emitter

# Offsets into PyUFuncObject, which is NumPy's stable ABI.
_FUNCTIONS, _DATA = object.__basicsize__ + 16, object.__basicsize__ + 24
_WORK_PER_ELEMENT = 16


def call_gufunc(g: Emitter, ufunc: np.ufunc, types: str, *operands: Memory) -> None:
    """`types` names the loop, as in `ufunc.types`. Each operand has the outer axis, then its own.

    No two core axes may have the same name in the signature.
    """
    fn, number = g.fn, ufunc.types.index(types)
    function, data = (imported(fn, _entry(ufunc, table, number)) for table in (_FUNCTIONS, _DATA))
    sizes = [operands[0].shape[0], *(size for x in operands for size in x.shape[1:])]
    steps = [x.strides[0] * x.dtype.itemsize for x in operands]
    steps += [stride * x.dtype.itemsize for x in operands for stride in x.strides[1:]]
    fn.flush()
    tables = []
    for purpose, numbers in enumerate([list(map(address_of, operands)), sizes, steps]):
        tables.append(table := reused_on_stack(fn, ("gufunc", purpose), (len(numbers),), INT64))
        for position, entry in enumerate(numbers):
            table.store([position], as_vector(fn, entry))
    pointers = [*(table.buffer.pointer for table in tables), data]
    fn.do(f"call void {function}(ptr {', ptr '.join(pointers)})")
    fn.work += _WORK_PER_ELEMENT * estimate(operands[0].size)
    for x in operands:
        x.buffer.touch(fn)


def _entry(ufunc: np.ufunc, field: int, number: int) -> int:
    table = ctypes.POINTER(ctypes.c_void_p).from_address(id(ufunc) + field)
    return (table[number] or 0) if table else 0
