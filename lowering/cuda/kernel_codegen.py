"""Code generation for a `pd_kernel.jit_kernel` on a device: LLVM IR and a sequence of launches.

The CPU's emitter fuses the ops into loop nests. Each nest becomes one GPU kernel, and a
long reduction a few more. A value that two kernels share gets an array in device memory.

    %0 = exp(%x) : tensor<999xf32>      launch of 32 threads: partial[t] = sum of exp(x[t::32])
    %1 = sum(%0)                   ->   launch of 1 thread:   out = sum of partial
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

from xdsl.ir import Block, SSAValue

from pir.core.ir.types import DType, Shape, TensorType, tensor_type
from pir.core.operation import Op, ops_of, terminator
from pir.lowering.codegen.emitter import Emitter
from pir.lowering.codegen.schedule.fusion import inlined_ops, is_small
from pir.lowering.codegen.schedule.loop_nests import LoopNest, Statement
from pir.lowering.codegen.schedule.scheduler import Schedule
from pir.lowering.codegen.tensors.arena import Buffer
from pir.lowering.codegen.tensors.tensor import Memory, Tensor
from pir.lowering.cuda.kernel_fusion import is_rematerialised
from pir.lowering.cuda.libm import SUBSTITUTES
from pir.lowering.cuda.llvm_module import Module
from pir.lowering.cuda.thread_mapping import Grid


class Launch(NamedTuple):
    kernel: str
    threads: int
    #: Its arguments, as positions in `DeviceCode.arrays`. Each must be dense and row-major.
    arrays: Sequence[int]


@dataclass
class DeviceCode:
    llvm: str
    launches: list[Launch]
    #: The inputs, the outputs, and then what one launch leaves for another.
    arrays: list[TensorType]


class _DeviceSchedule(Schedule):
    def emit(self) -> None:
        """Nothing is emitted until all loop nests are known."""

    def nests(self) -> list[LoopNest]:
        return cast(list[LoopNest], self._tasks.groups)


class _DeviceEmitter(Emitter):
    """Every tensor that is stored, however small, is an array that some launch writes."""

    schedule: _DeviceSchedule

    def __init__(self, module: Module) -> None:
        super().__init__(
            module, lambda position: self.memory_of(cast(Op, module.op).results[position])
        )
        self.schedule = _DeviceSchedule(module, self.arena)
        self.arrays: dict[Buffer, TensorType] = {}
        self._memories: dict[SSAValue, Memory] = {}

    def memory_of(self, value: SSAValue) -> Memory:
        if value not in self._memories:
            self._memories[value] = self.scratch(*tensor_type(value).data)
        return self._memories[value]

    def scratch(self, shape: Shape, dtype: DType) -> Memory:
        buffer = Buffer(f"%{self.fn.name()}")
        self.arrays[buffer] = TensorType(shape, dtype)
        return Memory(self.fn, shape, dtype, buffer)

    def copy(self, target: Memory, source: Tensor) -> None:
        if target.size and not target.is_same_as(source):
            self.schedule.add_statement(Statement.of(target, source))


def generate(body: Block) -> DeviceCode:
    module, results = Module(SUBSTITUTES), terminator(body).operands
    g, inlined = _DeviceEmitter(module), inlined_ops(body)
    tensors: dict[SSAValue, Tensor] = {arg: g.memory_of(arg) for arg in body.args}
    outputs = [g.scratch(*tensor_type(x).data) if x in tensors else g.memory_of(x) for x in results]
    visible = set(g.arrays)
    for op in ops_of(body)[:-1]:
        module.op, (result,) = op, op.results
        assert op.definition.native is not None
        tensor = op.definition.native(g, result.type, *map(tensors.get, op.operands), **op.attrs)
        if op not in inlined and not (is_rematerialised(op) and is_small(result)):
            g.copy(g.memory_of(result), tensor)
            tensor = g.memory_of(result)
        tensors[result] = tensor
    for value, output in zip(results, outputs):
        g.copy(output, tensors[value])
    return _device_code(module, g, visible)


def _device_code(module: Module, g: _DeviceEmitter, visible: set[Buffer]) -> DeviceCode:
    nests = g.schedule.nests()
    users = Counter(buffer for nest in nests for buffer in nest.touched)
    grids = []
    for nest in nests:
        nest.close({x for x in nest.touched if users[x] == 1 and x not in visible})
        grids.append(Grid(g, nest))
        while stage := grids[-1].next_stage():
            grids.append(Grid(g, stage))
    numbers = {buffer: number for number, buffer in enumerate(g.arrays)}
    launches = []
    for grid in grids:
        name = module.kernel([x.pointer for x in grid.buffers], grid.threads, grid.emit)
        launches.append(Launch(name, grid.threads, [numbers[x] for x in grid.buffers]))
    return DeviceCode(module.text(), launches, list(g.arrays.values()))
