"""Generates the Python source of a kernel program, with generated names and no user's text."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
from xdsl.ir import Block, SSAValue

from pir.core.definition.inputs_outputs import Boundary, inputs_of, outputs_of
from pir.core.diagnostics.errors import Error
from pir.core.ir.interfaces import IfLike, LoopLike
from pir.core.ir.traits import Trait
from pir.core.ir.types import Array, TensorType, tensor_type
from pir.core.operation import Op, captured, ops_of, terminator
from pir.dialects import cf, pd_kernel
from pir.interpreter.cuda.device import Device
from pir.interpreter.cuda.generated_kernel import GeneratedKernel
from pir.interpreter.executor import destination_passing
from pir.interpreter.executor.array_stack import ArrayStack, TapeMeter
from pir.interpreter.executor.kernel_calls import KernelCalls
from pir.interpreter.native.kernel import NativeKernel
from pir.lowering.memory.liveness import Liveness
from pir.lowering.memory.ownership import is_fresh, whole_root
from pir.lowering.places import CPUPlace

_MAX_NESTED_LOOPS = 16  # Python allows 20 in one function
_MIN_FREED_BYTES = 1024  # bytes


def _uniform_condition(op: Op, cond: Array) -> bool:
    if cond.size == 0 or cond.any() != cond.all():
        raise cast(Any, op.definition).disagreement(op)
    return bool(cond.any())


def _underflow(op: Op) -> None:
    raise cf.tuple_pop.underflow(op)


class PythonSource:
    """`lines` define `run` among the globals `bound`; `ops` holds the op behind each line."""

    def __init__(self, block: Block, device: Device | None = None) -> None:
        self._device, xp = device, device.xp if device else np
        self.lines: list[str] = []
        self.ops: list[Op | None] = []
        self.bound: dict[str, Any] = {"np": np, "ArrayStack": ArrayStack, "TapeMeter": TapeMeter}
        self.bound["xp"] = xp
        self.native: dict[Op, NativeKernel] = {}
        self._names: dict[SSAValue, str] = {}
        self._liveness = Liveness(block)
        self._fetched = {op.operands[0] for op in outputs_of(block)}  # ops may follow a fetch
        self._calls = KernelCalls(pd_kernel.interpreted_ops(block), self._name, self._bind, xp)
        self._indent = self._loops = 0
        self._op: Op | None = None
        self._rules = {
            pd_kernel.phi_kernel: self._kernel,
            pd_kernel.jit_kernel: self._native_kernel,
            pd_kernel.memcpy: self._copy,
            LoopLike: self._loop,
            IfLike: self._branch,
            cf.stack_create: self._stack_create,
            cf.tuple_push: self._push,
            cf.tuple_pop: self._pop,
            cf.has_elements: self._has_elements,
            cf.stack_size: self._stack_size,
        }
        self._write(f"def run({self._listed(op.results[0] for op in inputs_of(block))}):")
        self._indent += 1
        self._write(f"meter = TapeMeter({self._bind(device)})")
        self._block(block)
        self._write(f"return ({self._returned([op.operands[0] for op in outputs_of(block)])})")

    def _write(self, line: str) -> None:
        self.lines.append(" " * self._indent + line)
        self.ops.append(self._op)

    def _name(self, value: SSAValue) -> str:
        return self._names.setdefault(value, f"v{len(self._names)}")

    def _listed(self, values: Iterable[SSAValue]) -> str:
        return "".join(f"{self._name(value)}, " for value in values)

    def _bind(self, function: Any) -> str:
        self.bound[name := f"k{len(self.bound)}"] = function
        return name

    def _assign(self, targets: Sequence[SSAValue], sources: Sequence[SSAValue]) -> None:
        if targets:
            self._write(f"{self._listed(targets)}= {self._listed(sources)}")

    def _free(self, values: Iterable[SSAValue]) -> None:
        for value in (x for x in values if x not in self._fetched):
            if isinstance(value.type, TensorType) and not 0 <= value.type.nbytes < _MIN_FREED_BYTES:
                self._write(f"{self._name(value)} = None")

    def _returned(self, values: Sequence[SSAValue]) -> str:
        """Results are copied unless nothing else can refer to their memory."""
        seen, parts = set(), []
        for value in values:
            root = whole_root(value)
            is_own = root is not None and is_fresh(root) and root not in seen
            if is_own and root is not value and not self._device:
                parts.append(f"{self._bind(destination_passing.as_result)}({self._name(value)}), ")
            else:
                take = "asarray" if is_own and root is value else "array"
                parts.append(f"xp.{take}({self._name(value)}), ")
            seen.add(root)
        return "".join(parts)

    def _block(self, block: Block) -> None:
        ops = ops_of(block)
        dying: defaultdict[Op | None, list[SSAValue]] = defaultdict(list)
        for value in (*block.args, *(result for op in ops for result in op.results)):
            dying[self._liveness.last_reader(value)].append(value)
        for op in ops:
            if op.has(Trait.TERMINATOR) or isinstance(op.definition, Boundary):
                continue
            if op.kind not in self._rules:
                hint = "lower the program with pir.pd_op_to_kernel, or use pir.compile"
                raise Error("this op has no kernel chosen for it", hint=hint).at(op)
            self._op = op
            self._rules[op.kind](op)
            self._free([*dying[op], *(result for result in op.results if not result.first_use)])

    def _kernel(self, op: Op) -> None:
        for statement in self._calls.statements(op):
            self._write(statement)

    def _native_kernel(self, op: Op) -> None:
        if not pd_kernel.is_device_kernel(op):
            self.native[op] = NativeKernel(op)
            kernel = self.native[op].lenient()
        else:
            kernel = GeneratedKernel(op, self.bound["xp"])
        call = f"{self._bind(kernel)}({self._listed(op.operands)})"
        self._write(f"({self._listed(op.results)}) = {call}")

    def _copy(self, op: Op) -> None:
        if self._device is None:
            return self._assign(op.results, op.operands)
        copy = self._device.to_host if op.attrs["to"] == CPUPlace.kind else self._device.to_device
        self._write(f"{self._listed(op.results)}= {self._bind(copy)}({self._listed(op.operands)})")

    def _condition(self, cond: SSAValue, op: Op) -> str:
        self._op = op
        if tensor_type(cond).size == 1:
            return self._name(cond)
        return f"{self._bind(partial(_uniform_condition, op))}({self._name(cond)})"

    def _loop(self, op: Op) -> None:
        if self._loops == _MAX_NESTED_LOOPS:
            return self._loop_in_own_function(op)
        loop = LoopLike(op)
        body, starts = loop.body, loop.starts
        again, only_started = f"c{len(self.lines)}", set(starts).difference(captured(op))
        self._write(f"{again} = {self._condition(loop.condition, op)}")
        self._assign(body.args, starts)
        dying = (x for x in dict.fromkeys(starts) if self._liveness.last_reader(x) is op)
        self._free(x for x in dying if x in only_started)
        self._write(f"while {again}:")
        self._indent, self._loops = self._indent + 1, self._loops + 1
        self._block(body)
        self._write(f"{again} = {self._condition(loop.next_condition, op)}")
        self._yield(body, body.args, loop.nexts)
        self._indent, self._loops = self._indent - 1, self._loops - 1
        self._assign(op.results, body.args)
        self._free(body.args)

    def _yield(
        self, block: Block, targets: Sequence[SSAValue], yielded: Sequence[SSAValue]
    ) -> None:
        self._assign(targets, yielded)
        self._free(x for x in yielded if isinstance(x.owner, Op) and x.owner.parent is block)

    def _loop_in_own_function(self, op: Op) -> None:
        name = f"loop{len(self.lines)}"
        call = f"{name}({self._listed(dict.fromkeys([*op.operands, *captured(op)]))})"
        self._write(f"def {call}:")
        self._indent, self._loops = self._indent + 1, 0
        self._loop(op)
        self._write(f"return ({self._listed(op.results)})")
        self._indent, self._loops = self._indent - 1, _MAX_NESTED_LOOPS
        self._write(f"({self._listed(op.results)}) = {call}")

    def _branch(self, op: Op) -> None:
        cond = self._condition(IfLike(op).condition, op)
        for head, block in zip((f"if {cond}:", "else:"), op.blocks):
            self._write(head)
            self._indent += 1
            self._write("pass")
            self._block(block)
            self._yield(block, op.results, terminator(block).operands)
            self._indent -= 1

    def _stack_create(self, op: Op) -> None:
        self._write(f"{' = '.join(map(self._name, op.results))} = ArrayStack(meter)")

    def _push(self, op: Op) -> None:
        self._write(f"{self._name(op.operands[0])}.push({self._listed(op.operands[1:])})")

    def _pop(self, op: Op) -> None:
        stack = self._name(op.operands[0])
        self._write(f"if not {stack}.entries: {self._bind(partial(_underflow, op))}()")
        self._write(f"({self._listed(op.results)}) = {stack}.pop()")

    def _has_elements(self, op: Op) -> None:
        stack, result = self._name(op.operands[0]), self._name(op.results[0])
        yes, no = (self._bind(np.array([answer])) for answer in (True, False))
        self._write(f"{result} = {yes} if {stack}.entries else {no}")

    def _stack_size(self, op: Op) -> None:
        stack, result = self._name(op.operands[0]), self._name(op.results[0])
        self._write(f"{result} = np.int64(len({stack}.entries))")
