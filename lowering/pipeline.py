"""The lowering pipeline: every pass from a `pd_op` program to the kernel program that runs.

specialise -> simplify -> prepare and outline -> select kernels -> inplace -> memory_optimize
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

from pir.core.definition.op_def import is_static
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import Shape
from pir.core.program import Program
from pir.core.rewrite.passes import Observer, compiling
from pir.lowering.cuda.kernel_fusion import outline_cuda_kernels
from pir.lowering.kernels.selection import select_kernels
from pir.lowering.memory.buffer_reuse import memory_optimize
from pir.lowering.memory.inplace import inplace
from pir.lowering.passes.array_preparation import prepare_for_arrays
from pir.lowering.passes.native_preparation import prepare_for_native
from pir.lowering.passes.region_outlining import outline_native_regions
from pir.lowering.places import CPUPlace, CUDAPlace, Place
from pir.transforms import simplifications
from pir.transforms.specialise import specialise

_Stage = tuple[str, Callable[[Program], object]]
_MIN_REUSED_BYTES = 1 << 17  # bytes; a smaller array costs little to allocate


def lower(
    program: Program,
    shapes: Mapping[str, Shape],
    place: Place,
    native: bool,
    after_each: Observer = lambda name, program: None,
) -> Program:
    """An optimised kernel program for feeds of these shapes. `program` is left as it is.

    `after_each(name, program)` sees every stage. The passes work on a private copy, so unlike
    those of a `PassManager` they need no snapshot.
    """
    stages, native = _stages(place, native), native and place == CPUPlace()
    with compiling():
        try:
            lowered = specialise(program, shapes, native=native)
        except Error:
            # The op that these shapes do not fit may be in a branch that never runs. If it does
            # run, its array kernel reports the mismatch.
            lowered = specialise(program, native=native)
        after_each("specialise", lowered)
        for name, run in stages:
            run(lowered)
            after_each(name, lowered)
    return lowered


def needs_static_sizes(program: Program, shapes: Mapping[str, Shape]) -> bool:
    """Whether the dynamic sizes would keep some op from its native code."""
    with compiling():
        try:
            ops = specialise(program, shapes, native=True).walk()
        except Error:
            return True
    kinds = ((op.definition, op) for op in ops if not is_static(op))
    return any((kind.native or kind.expand) and not kind.is_native(op) for kind, op in kinds)


def _preparation(place: Place, native: bool) -> list[_Stage]:
    if isinstance(place, CUDAPlace):
        stages: list[_Stage] = [("prepare_for_arrays", prepare_for_arrays)]
        outline = "outline_cuda_kernels", partial(outline_cuda_kernels, place=str(place))
        return [*stages, outline] if native and place.generate else stages
    runs = (prepare_for_native, outline_native_regions) if native else (prepare_for_arrays,)
    return [(run.__name__, run) for run in runs]


def _stages(place: Place, native: bool) -> list[_Stage]:
    return [
        *simplifications(final=True),
        *_preparation(place, native),
        ("pd_op_to_kernel", lambda program: select_kernels(program.block, place)),
        ("inplace", partial(inplace, min_bytes=_MIN_REUSED_BYTES)),
        ("memory_optimize", partial(memory_optimize, min_bytes=_MIN_REUSED_BYTES)),
    ]
