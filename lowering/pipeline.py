"""All the way from a `pd_op` program to the kernel program that runs."""

from __future__ import annotations

from collections.abc import Mapping

from pir.core.builder import fresh_state
from pir.core.errors import Error
from pir.core.program import Program
from pir.core.types import Shape
from pir.lowering.inplace import inplace
from pir.lowering.native_regions import outline_native_regions
from pir.lowering.pd_op_to_kernel import select_kernels
from pir.lowering.places import CPUPlace, Place
from pir.lowering.preparation import prepare_for_native
from pir.transforms import simplify
from pir.transforms.specialise import specialise


def lower(program: Program, shapes: Mapping[str, Shape], place: Place, native: bool) -> Program:
    """An optimised kernel program for feeds of these shapes. `program` is left as it is."""
    native = native and place == CPUPlace()
    try:
        lowered = specialise(program, shapes, native=native)
    except Error:
        # The op that these shapes do not fit may be in a branch that never runs. If it does run,
        # its array kernel reports the mismatch.
        lowered = specialise(program, native=native)
    with fresh_state():
        simplify(lowered)
        if native:
            prepare_for_native(lowered)
            outline_native_regions(lowered)
        select_kernels(lowered.block, place)
        inplace(lowered, place)
    return lowered
