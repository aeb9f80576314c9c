"""The compilation target: compiles LLVM IR for a processor and loads it, with llvmlite."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from pir.interpreter.cache import disk
from pir.lowering.codegen.llvm.module_splitting import split_module

#: llvmlite takes it for each call into LLVM. A fork waits for it, or the child never could.
LLVM_LOCK = llvm.ffi.lib._lock
os.register_at_fork(
    before=LLVM_LOCK.__enter__,
    after_in_parent=LLVM_LOCK.__exit__,
    after_in_child=LLVM_LOCK.__exit__,
)
_LIBRARIES_PER_JIT = 32  # a JIT keeps some kilobytes of each until all of them are dropped


class _Passes(llvm.ModulePassManager):  # type: ignore[misc]
    _dispose = llvm.newpassmanagers.NewPassManager._dispose  # llvmlite's own inherits an empty one


class Target:
    """A processor to generate code for; by default this one, with all of its features."""

    def __init__(self, cpu: str | None = None, features: str | None = None) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        cpu = llvm.get_host_cpu_name() if cpu is None else cpu
        features = llvm.get_host_cpu_features().flatten() if features is None else features
        enabled = set(features.split(","))
        self.vector_bytes = 64 if "+avx512vl" in enabled else 32 if "+avx" in enabled else 16
        self.vector_registers = 16 if "+sse2" in enabled and self.vector_bytes < 64 else 32
        triple = llvm.Target.from_triple(llvm.get_process_triple())
        self._machine, self._quick_machine = (
            triple.create_target_machine(cpu, features, opt=opt, reloc="pic", codemodel="small")
            for opt in (2, 0)
        )
        self._identity = triple.triple, cpu, features
        self._names = itertools.count()

    def optimised(self, text: str) -> Any:
        """The emitter has vectorised already, so only a few clean-up passes run."""
        module = llvm.parse_assembly(text, llvm.create_context())
        module.triple, module.data_layout = self._machine.triple, str(self._machine.target_data)
        module.verify()
        passes = _Passes()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        # llvmlite never frees a builder's 1.5 kB of callbacks. Nor can one serve twice, since a run
        # leaves callbacks in it that point into that run's stack frame.
        passes.run(
            module, llvm.create_pass_builder(self._machine, llvm.create_pipeline_tuning_options())
        )
        return module

    def assembly(self, text: str) -> str:
        return str(self._machine.emit_assembly(self.optimised(text)))

    def _object(self, text: str, quick: bool) -> bytes:
        machine = self._quick_machine if quick else self._machine
        key = self._identity, quick, text
        return disk.cached(key, lambda: bytes(machine.emit_object(self.optimised(text))))

    def load(
        self,
        text: str,
        exports: Sequence[str],
        imports: Mapping[str, int],
        quick: bool = False,
    ) -> Any:
        """A library that maps each export to its address, and is unloaded when it is dropped."""
        builder = llvm.JITLibraryBuilder().add_current_process()
        for part in split_module(text):
            builder.add_object_img(self._object(part, quick))
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        with LLVM_LOCK:
            if (number := next(self._names)) % _LIBRARIES_PER_JIT == 0:
                self._jit = llvm.create_lljit_compiler(use_jit_link=True)
            return builder.link(self._jit, f"pir{number}")


@cache
def host() -> Target:
    return Target()
