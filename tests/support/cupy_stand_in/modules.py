"""`cupy.cuda.Module`. ptxas assembles the PTX, and the LLVM IR behind it runs on the CPU."""

import ctypes
import re
import shutil
import subprocess
from functools import cache

import numpy as np

from pir.interpreter.cuda import generated_kernel
from pir.interpreter.native.target import host
from tests.support.cupy_stand_in.arrays import memory
from tests.support.cupy_stand_in.runtime import machine

PTXAS = shutil.which("ptxas")
GUARD = np.full(4096, 0x7B, np.uint8)
KERNEL = re.compile(r"define ptx_kernel void @(\w+)\((.*)\) nounwind")
SPECIAL_REGISTER = re.compile(r"call +i32 @llvm\.nvvm\.read\.ptx\.sreg\.(\w+)\.x\(\)")
compile_to_ptx, sources = generated_kernel.to_ptx, {}


def to_ptx(llvm):
    """For `generated_kernel.to_ptx`, to remember what each PTX came from."""
    sources[ptx := compile_to_ptx(llvm)] = llvm
    return ptx


def assemble(ptx):
    assert not re.search(r"\.extern|\.approx|\.ftz|div\.full", ptx), "a symbol, or loose rounding"
    if PTXAS:
        command = [PTXAS, "-arch=sm_80", "-O0", "-o", "/dev/null", "-"]
        done = subprocess.run(command, input=ptx, text=True, capture_output=True, check=False)
        assert not done.returncode and not done.stderr, done.stderr


def with_grid(kernel):
    """A function that runs all threads, the last one first, and then the head of the kernel."""
    name, pointers = kernel[1], kernel[2]
    return f"""define void @{name}.grid(i32 %blocks, i32 %size, {pointers}) {{
        entry:
        %threads = mul i32 %blocks, %size
        br label %loop
        loop:
        %left = phi i32 [%threads, %entry], [%thread, %loop]
        %thread = sub i32 %left, 1
        %block = udiv i32 %thread, %size
        %within = urem i32 %thread, %size
        call void @{name}(i32 %block, i32 %size, i32 %within, {pointers})
        %more = icmp ne i32 %thread, 0
        br i1 %more, label %loop, label %done
        done:
        ret void
        }}
        define internal void @{name}(i32 %ctaid, i32 %ntid, i32 %tid, {pointers})"""


@cache
def loaded(ptx):
    assemble(ptx)
    llvm = sources[ptx]
    counts = {f"{name}.grid": pointers.count("ptr") for name, pointers in KERNEL.findall(llvm)}
    on_cpu = KERNEL.sub(with_grid, SPECIAL_REGISTER.sub(r"add i32 %\1, 0", llvm))
    return host().load(on_cpu, list(counts), {}), counts


class Module:
    def load(self, cubin):
        self._library, self._counts = loaded(cubin.decode())

    def get_function(self, name):
        pointers = [ctypes.c_void_p] * self._counts[f"{name}.grid"]
        signature = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_int, *pointers)

        def launch(grid, block, args):
            assert len(args) == len(pointers) and grid[0] > 0 and 0 < block[0] <= 1024
            assert all(x.flags.c_contiguous for x in args), "a kernel would ignore these strides"
            machine.counts["launches"] += 1
            arrays = [memory(x).reshape(-1).view(np.uint8) for x in args]
            guarded = [np.concatenate([GUARD, x, GUARD]) for x in arrays]
            addresses = (x.ctypes.data + GUARD.size for x in guarded)
            signature(self._library[f"{name}.grid"])(*grid, *block, *addresses)
            for array, copy in zip(arrays, guarded):
                array[...] = copy[GUARD.size : -GUARD.size]
                assert (copy[: GUARD.size] == GUARD).all() and (copy[-GUARD.size :] == GUARD).all()

        return launch
