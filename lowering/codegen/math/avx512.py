"""AVX-512's `scalef`, `getexp` and `getmant` instructions, at any vector width."""

from __future__ import annotations

from pir.core.ir.types import FLOAT32
from pir.lowering.codegen.llvm.vector import Vector, unify

_CURRENT_ROUNDING = "i32", "4"


def is_available(x: Vector) -> bool:
    return x.fn.vector_bytes == 64


def instruction(name: str, *operands: Vector, immediate: int | None = None) -> Vector:
    """`v<name>ps` or `v<name>pd`."""
    x, *_ = lanes = unify(*operands)
    bits = x.width * x.dtype.itemsize * 8
    if bits < 128:
        repeated = [_repeated(each, x.width * 128 // bits) for each in lanes]
        return instruction(name, *repeated, immediate=immediate).part(0, x.width)
    if bits > 512:
        half = x.width // 2
        low, high = (
            instruction(name, *(each.part(start, half) for each in lanes), immediate=immediate)
            for start in (0, half)
        )
        return low.shuffled(range(x.width), high)
    arguments = [
        *((each.type, each.name) for each in lanes),
        *[("i32", str(immediate))] * (immediate is not None),
        (x.type, "poison"),  # for the lanes that the mask leaves out, which are none
        (f"i{max(x.width, 8)}", "-1"),
        *[_CURRENT_ROUNDING] * (bits == 512),
    ]
    full_name = f"llvm.x86.avx512.mask.{name}.{'ps' if x.dtype == FLOAT32 else 'pd'}.{bits}"
    return Vector(x.fn, x.fn.call(x.type, full_name, *arguments), x.dtype, x.width)


def _repeated(x: Vector, width: int) -> Vector:
    if x.width == 1:
        return x.widened(width)
    return x.shuffled([lane % x.width for lane in range(width)])
