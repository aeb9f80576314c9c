"""Native code with every buffer fenced off, so that a stray read or write cannot go unnoticed.

Inputs, outputs, tapes and each buffer of the arena get pages of their own, between two pages that
may not be touched. One end of the buffer lies right against such a page, and the other has guard
bytes. What lies on the stack has guard bytes at both ends. New memory is filled with NaN.

A tape moves with every push, and the blocks that threads would share run last to first.
"""

import ctypes
import math
import mmap
import re
from contextlib import ExitStack, contextmanager
from functools import cache
from unittest.mock import patch

import numpy as np

from pir.interpreter import native_kernel, runtime, workspace
from pir.interpreter.target import Target, host
from pir.lowering.codegen import function
from pir.lowering.codegen.arena import Arena

_GUARD = 0xA5
_STACK_GUARD = "<128 x i8>"
_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class Fenced:
    def __init__(self, nbytes, at_end):
        page = mmap.PAGESIZE
        room = (nbytes // page + 1) * page
        pages = np.frombuffer(mmap.mmap(-1, room + 2 * page, mmap.MAP_PRIVATE), np.uint8)
        for start in (0, page + room):
            assert _protect(pages.ctypes.data + start, page, 0) == 0
        inside, cut = pages[page : page + room], room - nbytes if at_end else nbytes
        self.bytes, self._guard = np.split(inside, [cut])[:: -1 if at_end else 1]
        self.address = inside.ctypes.data + cut * at_end
        self.bytes[:], self._guard[:] = 0xFF, _GUARD

    def check(self):
        assert (self._guard == _GUARD).all(), "native code wrote beside a buffer"


@cache
def targets():
    """This processor, and one with narrower vectors if it can run that code."""
    has_avx512 = host().vector_bytes == 64
    return [host(), Target("haswell", "+sse2,+avx,+avx2,+fma,+f16c")] if has_avx512 else [host()]


@contextmanager
def fenced(at_end, target=None, cut_up=False):
    """What is compiled and run inside is fenced. Threads must not share it.

    `cut_up` code is divided into chapters as if it were long.
    """
    sizes, tapes, reserve = {}, [], Arena.reserve

    def note_size(arena, shape, dtype):
        buffer = reserve(arena, shape, dtype)
        sizes[buffer.pointer] = math.prod(shape) * dtype.itemsize
        return buffer

    class Tape:
        memory, address, nbytes = None, 0, 0

        def resize(self, nbytes):
            moved = Fenced(nbytes, at_end)
            if self.memory:
                self.memory.check()
                moved.bytes[: self.nbytes] = self.memory.bytes
            else:
                tapes.append(self)
            self.memory, self.address, self.nbytes = moved, moved.address, nbytes

    def link(llvm, inputs, outputs):
        return _link(llvm, inputs, outputs, sizes, at_end)

    replacements = [
        (Arena, "reserve", note_size),
        (native_kernel, "link", link),
        (workspace, "_Block", Tape),
        (workspace.tape_limit, "limit_for", lambda needed, held: needed),
    ]
    if cut_up:
        replacements.append((function, "_CHAPTER_LINES", 60))
    if target:
        replacements += [(host(), name, getattr(target, name)) for name in _TARGET_FIELDS]
    with ExitStack() as stack:
        for replacement in replacements:
            stack.enter_context(patch.object(*replacement))
        yield
    for tape in tapes:
        tape.memory.check()


_TARGET_FIELDS = "vector_bytes", "vector_registers", "_machine", "_hasty_machine"


def _link(llvm, inputs, outputs, sizes, at_end):
    given, made = ([Fenced(kind.nbytes, at_end) for kind in kinds] for kinds in (inputs, outputs))
    scratch, flag = {}, Fenced(1, at_end)

    def own_pages(match):
        if (name := match[1]) not in scratch:
            scratch[name] = Fenced(sizes[name], at_end)
        return f"{name} = inttoptr i64 {scratch[name].address} to ptr"

    llvm = re.sub(r"(%v\d+) = getelementptr i8, ptr %arena, i64 \d+", own_pages, llvm)
    llvm = re.sub(r"(?ms)^define .*?^}", lambda match: _guard_stack(match[0], flag.address), llvm)
    llvm = _in_reverse(_redirect(llvm, [*given, *made]))
    entry, libraries = runtime.link(llvm, inputs, outputs)

    def call(serve, table, *arrays):
        if [(np.shape(x), getattr(x, "dtype", None)) for x in arrays] != [
            (kind.shape, kind.dtype) for kind in inputs
        ]:
            return None
        for memory in (*scratch.values(), *made, flag):
            memory.bytes[:] = 0xFF
        copies = [np.frombuffer(x.tobytes(), np.uint8) for x in arrays]
        for memory, copy in zip(given, copies):
            memory.bytes[:] = copy
        results = entry(serve, table, *arrays)
        assert flag.bytes[0] == 0xFF, "native code wrote beside a buffer on the stack"
        assert all(map(np.array_equal, (x.bytes for x in given), copies)), "an input was written"
        for memory in (*given, *made, *scratch.values()):
            memory.check()
        for result, memory in zip(results or (), made):
            result.reshape(-1).view(np.uint8)[:] = memory.bytes
        return results

    return call, libraries


def _redirect(llvm, arrays):
    """Point the body's table of arrays at the fenced ones."""
    stores = "".join(
        f"%fence{k} = getelementptr ptr, ptr %arrays, i64 {k}\n"
        f"store i64 {memory.address}, ptr %fence{k}\n"
        for k, memory in enumerate(arrays)
    )
    return _replaced(r"define i1 @body.*\n", lambda head: head[0] + stores, llvm)


def _guard_stack(text, flag):
    """Put guard bytes round each array in the frame, and clear `flag` on return if one changed."""
    guards, pattern = [], f"{_STACK_GUARD} splat (i8 {_GUARD - 256})"

    def pad(match):
        name, kind, alignment = match.groups()
        whole = f"<{{{_STACK_GUARD}, {kind}, {_STACK_GUARD}}}>"
        fields = [f"{name}.before", name, f"{name}.after"]
        guards.extend(fields[::2])
        return "\n".join(
            [f"{name}.whole = alloca {whole}, align {alignment}"]
            + [
                f"{field} = getelementptr {whole}, ptr {name}.whole, i64 0, i32 {k}"
                for k, field in enumerate(fields)
            ]
            + [f"store {pattern}, ptr {guard}, align 1" for guard in fields[::2]]
        )

    text = re.sub(r"(%\w+) = alloca (\[\d+ x \w+\]), align (\d+)", pad, text)
    checks, intact = [], "true"
    for guard in guards:
        checks += [
            f"{guard}.now = load {_STACK_GUARD}, ptr {guard}, align 1",
            f"{guard}.same = icmp eq {pattern}, {guard}.now",
            f"{guard}.whole = call i1 @llvm.vector.reduce.and.v128i1(<128 x i1> {guard}.same)",
            f"{guard}.intact = and i1 {intact}, {guard}.whole",
        ]
        intact = f"{guard}.intact"
    checks += [
        f"br i1 {intact}, label %intact, label %broken",
        f"broken:\nstore i8 0, ptr inttoptr (i64 {flag} to ptr)\nbr label %intact",
        "intact:\nret i1 true",
    ]
    return _replaced("ret i1 true", lambda _: "\n".join(checks), text) if guards else text


def _in_reverse(llvm):
    if "@pir_spread" not in llvm:
        return llvm
    llvm = _replaced(r"declare i1 @pir_spread\(ptr, ptr, ptr, i64, i64\)", _BACKWARDS, llvm)
    return llvm.replace("@pir_spread", "@backwards")


def _replaced(pattern, replacement, text):
    text, count = re.subn(pattern, replacement, text)
    assert count == 1, f"generated code no longer has the form {pattern!r}"
    return text


_BACKWARDS = """
define internal i1 @backwards(ptr %function, ptr %context, ptr %state, i64 %count, i64 %threads) {
start:
  br label %block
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
