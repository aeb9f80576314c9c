"""Native code with every buffer fenced off, so that a stray read or write cannot go unnoticed.

Inputs, outputs, tapes, the buffers of the arena and the arrays of a frame each get pages of their
own, between two pages that may not be touched. One end of the buffer lies right against such a
page, and the other has guard bytes. New memory is filled with NaN.

A tape moves with every push, and so does a buffer of run-time size when it grows. An output of
run-time size is not fenced. The blocks that threads would share run last to first.
"""

import ctypes
import math
import mmap
import re
from contextlib import ExitStack, contextmanager
from functools import cache
from unittest.mock import patch

import numpy as np

from pir.core.ir.types import DTYPES
from pir.dialects.pd_op.support.shape_rules import shapes_agree
from pir.interpreter.native import kernel, runtime, workspace
from pir.interpreter.native.target import host
from pir.lowering.codegen import emitter, native_code, region
from pir.lowering.codegen.llvm.function import Function
from pir.lowering.codegen.tensors.arena import Arena, Layout
from pir.lowering.codegen.tensors.loads import stored_type

_GUARD, _NAN, _PROT_NONE = 0xA5, 0xFF, 0
_ITEM_BYTES = {stored_type(dtype): dtype.itemsize for dtype in DTYPES if dtype.kind != "c"}
_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class Fenced:
    """Bytes with a protected page right after them if `at_end`, or else right before them."""

    def __init__(self, nbytes, at_end, what):
        page = mmap.PAGESIZE
        capacity = (nbytes // page + 1) * page
        pages = np.frombuffer(mmap.mmap(-1, capacity + 2 * page, mmap.MAP_PRIVATE), np.uint8)
        for start in (0, page + capacity):
            assert _protect(pages.ctypes.data + start, page, _PROT_NONE) == 0
        inside, start = pages[page : page + capacity], capacity - nbytes if at_end else 0
        self.bytes = inside[start : start + nbytes]
        self._guard = inside[:start] if at_end else inside[nbytes:]
        self.address, self.what = inside.ctypes.data + start, what
        self.bytes[:], self._guard[:] = _NAN, _GUARD

    def is_intact(self):
        return (self._guard == _GUARD).all()


def _check(memories):
    broken = {memory.what for memory in memories if not memory.is_intact()}
    assert not broken, f"native code wrote beside {' and '.join(sorted(broken))}"


@contextmanager
def fenced(at_end):
    """What is compiled and run inside is fenced. Threads must not share it."""
    functions, tapes = [], []

    def new_function(*arguments):
        functions.append(_FencedFunction(*arguments, at_end=at_end))
        return functions[-1]

    def new_tape():
        tapes.append(_MovingBlock(at_end))
        return tapes[-1]

    def link(llvm, inputs, outputs):
        entry, libraries = runtime.link(llvm, inputs, outputs)
        return functions.pop().guarding(entry, inputs), libraries

    backwards = _backwards()["backwards"]
    replacements = [
        (region, "Function", new_function),
        (region, "given_arrays", _FencedFunction.given_arrays),
        (emitter, "Arena", _FencedArena),
        (kernel, "link", link),
        (runtime, "parallel_for_address", lambda poll: backwards),
        (workspace, "_Block", new_tape),
        (workspace, "_GROWTH", 1),
        (workspace.tape_limit, "limit_for", lambda needed, held: needed),  # no spare capacity
    ]
    with ExitStack() as stack:
        for replacement in replacements:
            stack.enter_context(patch.object(*replacement))
        yield
    _check(tape.memory for tape in tapes)


class _FencedFunction(Function):
    """Its pointers are the fixed addresses of fenced memory."""

    def __init__(self, *arguments, at_end):
        super().__init__(*arguments)
        self._at_end, self._memories, self._given = at_end, [], {}

    def fenced_pointer(self, nbytes, what):
        self._memories.append(memory := Fenced(nbytes, self._at_end, what))
        return f"inttoptr (i64 {memory.address} to ptr)"

    def pin(self, buffer, nbytes, what):
        """The instruction that defines the pointer of `buffer`."""
        return f"{buffer.pointer} = bitcast ptr {self.fenced_pointer(nbytes, what)} to ptr"

    def allocate(self, kind, alignment=8):
        if array := re.fullmatch(r"\[(\d+) x (\w+)\]", kind):
            return self.fenced_pointer(int(array[1]) * _ITEM_BYTES[array[2]], "an array of a frame")
        return super().allocate(kind, alignment)

    def reused_alloca(self, purpose, nbytes):
        return self.fenced_pointer(nbytes, "an array of a frame")

    def given_arrays(self, types, inputs):
        arrays = native_code.given_arrays(self, types, inputs)
        for position, (array, kind) in enumerate(zip(arrays, types)):
            if kind.is_static:
                array.buffer.pointer = f"%{self.name()}"
                self.prologue.append(self.pin(array.buffer, kind.nbytes, "an input or output"))
                self._given[position] = self._memories[-1]
        return arrays

    def guarding(self, entry, input_types):
        """`entry`, with its arrays copied in and out of the fences, which are then checked."""

        def call(serve, table, *arrays):
            if not all(map(_fits, arrays, input_types)):
                return None
            for memory in self._memories:
                memory.bytes[:] = _NAN
            inputs = [
                self._given.get(k) or Fenced(x.nbytes, self._at_end, "an input")
                for k, x in enumerate(arrays)
            ]
            for memory, x in zip(inputs, arrays):
                memory.bytes[:] = np.frombuffer(x.tobytes(), np.uint8)
            given = (np.ndarray(x.shape, x.dtype, y.bytes) for x, y in zip(arrays, inputs))
            results = entry(serve, table, *given)
            for memory, x in zip(inputs, arrays):
                assert memory.bytes.tobytes() == x.tobytes(), "an input was written"
            _check([*self._memories, *inputs])
            for position, result in enumerate(results or (), len(arrays)):
                if position in self._given:
                    result.reshape(-1).view(np.uint8)[:] = self._given[position].bytes
            return results

        return call


def _fits(array, kind):
    return getattr(array, "dtype", None) == kind.dtype and shapes_agree(array.shape, kind.shape)


class _FencedArena(Arena):
    def __init__(self, fn):
        super().__init__(fn)
        self._exact_bytes = {}

    def reserve(self, shape, dtype):
        buffer = super().reserve(shape, dtype)
        if not self.is_resizable(buffer):
            self._exact_bytes[buffer] = math.prod(shape) * dtype.itemsize
        return buffer

    def lay_out(self, first_block):
        """Nothing shares a block, so each fits its buffer at its largest."""
        used = [(x, nbytes) for x, nbytes in self._exact_bytes.items() if x.is_used]
        pinned = [self._fn.pin(x, nbytes, "a buffer of the arena") for x, nbytes in used]
        blocks = enumerate(self._blocks.values(), first_block)
        return Layout(
            0, len(self._blocks), pinned + [f"{x.name} = add i64 0, {k}" for k, x in blocks]
        )


class _MovingBlock:
    address = nbytes = 0

    def __init__(self, at_end):
        self._at_end, self.memory = at_end, Fenced(0, at_end, "a tape")

    def resize(self, nbytes):
        _check([self.memory])
        moved = Fenced(nbytes, self._at_end, "a tape")
        moved.bytes[: self.nbytes] = self.memory.bytes
        self.memory, self.address, self.nbytes = moved, moved.address, nbytes


@cache
def _backwards():
    """A stand-in for `pir_parallel_for`: one thread runs the blocks, last to first."""
    return host().load(_BACKWARDS, ["backwards"], {}, quick=True)


_BACKWARDS = """
define i1 @backwards(ptr %function, ptr %context, ptr %state, i64 %count, i64 %threads) {
start:
  %is_empty = icmp eq i64 %count, 0
  br i1 %is_empty, label %nothing, label %block
nothing:
  ret i1 true
block:
  %stop = phi i64 [%count, %start], [%first, %block]
  %first = sub i64 %stop, 1
  %succeeded = call i1 %function(ptr %context, ptr %state, i64 %first, i64 %stop)
  %has_more = icmp sgt i64 %first, 0
  %goes_on = and i1 %succeeded, %has_more
  br i1 %goes_on, label %block, label %done
done:
  ret i1 %succeeded
}
"""
