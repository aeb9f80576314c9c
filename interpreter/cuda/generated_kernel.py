"""A `pd_kernel.jit_kernel` for a device: compiled to PTX, loaded, and launched through CuPy."""

from __future__ import annotations

from functools import cache
from typing import Any

import llvmlite.binding as llvm

from pir.core.definition import Namespace
from pir.core.ir.types import Array
from pir.core.operation import Op
from pir.core.support.integer_math import blocks_in
from pir.lowering.cuda.kernel_codegen import generate

_BLOCK_THREADS = 256


@cache
def _machine() -> Any:
    """The oldest GPU that CUDA 12 knows. The driver compiles PTX for the one that is there."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple("nvptx64-nvidia-cuda")
    return target.create_target_machine("sm_50", opt=2, codemodel="default")


def to_ptx(text: str) -> str:
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = _machine().triple, str(_machine().target_data)
    module.verify()
    return str(_machine().emit_assembly(module))


class GeneratedKernel:
    def __init__(self, op: Op, xp: Namespace) -> None:
        self.code, self._xp = generate(op.blocks[0]), xp
        self.ptx = to_ptx(self.code.llvm)
        module = xp.cuda.Module()
        module.load(self.ptx.encode())
        self._functions = [module.get_function(launch.kernel) for launch in self.code.launches]
        self._outputs = range(len(op.operands), len(op.operands) + len(op.results))
        self._last_use = {k: launch for launch in self.code.launches for k in launch.arrays}

    def __call__(self, *inputs: Array) -> tuple[Array, ...]:
        types = self.code.arrays
        held = {k: self._xp.empty(*types[k].data) for k in self._outputs}
        for launch, function in zip(self.code.launches, self._functions):
            for k in (k for k in launch.arrays if k not in held):
                is_input = k < len(inputs)
                held[k] = self._dense(inputs[k], k) if is_input else self._xp.empty(*types[k].data)
            blocks = blocks_in(launch.threads, _BLOCK_THREADS)
            function((blocks,), (_BLOCK_THREADS,), tuple(held[k] for k in launch.arrays))
            for k in launch.arrays:
                if self._last_use[k] is launch and k not in self._outputs:
                    del held[k]
        return tuple(held[k] for k in self._outputs)

    def _dense(self, x: Array, position: int) -> Any:
        """CuPy passes an address, and looks at neither the type nor the strides."""
        assert (x.shape, x.dtype) == self.code.arrays[position].data, (
            "an array differs from its type"
        )
        return self._xp.ascontiguousarray(x)
