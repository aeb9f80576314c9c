"""Vector loads and stores: contiguous, masked, shuffled, or gather and scatter, by stride."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pir.core.ir.types import BOOL, UINT8, DType
from pir.core.support.integer_math import next_power_of_two
from pir.lowering.codegen.llvm.affine import Affine, Position, as_vector, at_lane
from pir.lowering.codegen.llvm.function import Function
from pir.lowering.codegen.llvm.vector import Vector, active_lanes, llvm_type, mangled
from pir.lowering.codegen.tensors.arena import Buffer

#: Up to this stride, loading whole vectors and shuffling them is faster than a gather.
MAX_SHUFFLED_STEP = 4
_MAX_SCALAR_ACCESSES = 8  # lanes a constant apart, for which one each beats a gather or scatter
_PREFETCH_BYTES = 384  # ahead of a masked load


def _in_memory(dtype: DType) -> DType:
    return UINT8 if dtype == BOOL else dtype


def stored_type(dtype: DType) -> str:
    return llvm_type(_in_memory(dtype))


def address(fn: Function, buffer: Buffer, offset: Position, dtype: DType) -> str:
    buffer.touch(fn)
    pointer, element = buffer.pointer, stored_type(dtype)
    if isinstance(offset, Affine) and not offset.varies_by_lane:
        # Neighbours share all but the constant, which keeps the code short.
        moving = Affine(0, offset.terms, 0)
        if (key := (pointer, element, moving)) not in fn.known:
            shift = as_vector(fn, moving)
            fn.known[key] = fn.emit(f"getelementptr {element}, ptr {pointer}, {shift}")
        pointer, offset = fn.known[key], offset.constant
    if offset == 0:
        return pointer
    return fn.emit(f"getelementptr {element}, ptr {pointer}, {as_vector(fn, offset)}")


def prefetch(fn: Function, pointer: str, cache_level: int) -> None:
    """For reading, as data. Any address will do, since this cannot fault."""
    fn.call(
        "void",
        "llvm.prefetch.p0",
        ("ptr", pointer),
        *(("i32", x) for x in ("0", str(4 - cache_level), "1")),
    )


class _Span:
    """The lanes' addresses. With a `step` they are evenly spread over `width` adjacent elements."""

    def __init__(self, fn: Function, buffer: Buffer, offset: Position, dtype: DType) -> None:
        self.step: int | None = 0
        self.width, self.places = 1, range(1)
        count = fn.active if isinstance(fn.active, int) else fn.width
        if isinstance(offset, Affine) and fn.width > 1:
            if abs(step := offset.step) > MAX_SHUFFLED_STEP or offset.has_vector_terms:
                self.step, self.width, self.places = None, fn.width, range(count)
            elif step:
                lowest = min(0, step * (count - 1))
                self.step, self.width = step, fn.width * next_power_of_two(abs(step))
                self.places = range(-lowest, step * count - lowest, step)
                offset = Affine(offset.constant + lowest, offset.terms, 0)
        self.pointer = address(fn, buffer, offset, dtype)
        self._has_run_time_tail = self.step != 0 and not isinstance(fn.active, int)
        is_dense = self.step is not None and len(self.places) == self.width
        self.is_whole = is_dense and not self._has_run_time_tail
        self._fn, self._dtype = fn, _in_memory(dtype)

    def spread(self, lanes: Vector) -> Vector:
        """Each lane moved to its place."""
        if self.step in (None, 0, 1):
            return lanes
        places = self.places
        return lanes.shuffled([places.index(k) if k in places else 0 for k in range(self.width)])

    def masked(self, action: str) -> tuple[str, tuple[str, str], tuple[str, str]]:
        """The intrinsic that moves only the lanes that count, its address, and its mask."""
        kind, suffix = "ptr", "p0"
        if self.step is None:
            action = {"load": "gather", "store": "scatter"}[action]
            kind, suffix = f"<{self.width} x ptr>", f"v{self.width}p0"
        mask = Vector.constants(self._fn, [k in self.places for k in range(self.width)], BOOL)
        if self._has_run_time_tail:
            mask &= self.spread(active_lanes(self._fn))
        name = f"llvm.masked.{action}.{mangled(self._dtype, self.width)}.{suffix}"
        return name, (f"{kind} align {self._dtype.itemsize}", self.pointer), (mask.type, mask.name)


def load(fn: Function, buffer: Buffer, offset: Position, dtype: DType) -> Vector:
    span = _Span(fn, buffer, offset, dtype)
    kind = llvm_type(_in_memory(dtype), span.width)
    if span.step is None and (offsets := _lane_offsets(fn, offset)):
        return _lane_by_lane(fn, buffer, offsets, dtype)
    if span.is_whole:
        loaded = fn.emit(f"load {kind}, ptr {span.pointer}, align {dtype.itemsize}")
    else:
        if span.step == 1 and not isinstance(fn.active, int):
            # Over short slices in a row, as in a sparse matrix, the hardware does not prefetch.
            prefetch(fn, fn.emit(f"getelementptr i8, ptr {span.pointer}, i64 {_PREFETCH_BYTES}"), 1)
        loaded = fn.call(kind, *span.masked("load"), (kind, "zeroinitializer"))
    lanes = Vector(fn, loaded, _in_memory(dtype), span.width)
    if span.step not in (None, 0, 1):
        lanes = lanes.shuffled([span.places[: k + 1][-1] for k in range(fn.width)])
    return lanes.astype(dtype)


def _lane_offsets(fn: Function, offset: Position) -> list[Any]:
    """Those of the active lanes, if it is best to access them one by one."""
    if not isinstance(fn.active, int) or fn.width > _MAX_SCALAR_ACCESSES:
        return []
    offsets = [at_lane(offset, k) for k in range(fn.active)]
    return [] if None in offsets else offsets


def _lane_by_lane(fn: Function, buffer: Buffer, offsets: Sequence[Any], dtype: DType) -> Vector:
    lanes, kind = "zeroinitializer", llvm_type(dtype, fn.width)
    for k, offset in enumerate(offsets):
        with fn.lanes(1):
            element = load(fn, buffer, offset, dtype)
        lanes = fn.emit(f"insertelement {kind} {lanes}, {element}, i32 {k}")
    return Vector(fn, lanes, dtype, fn.width)


def store(buffer: Buffer, offset: Position, value: Vector) -> None:
    fn, dtype = value.fn, value.dtype
    span = _Span(fn, buffer, offset, dtype)
    if span.step is None and (offsets := _lane_offsets(fn, offset)):
        with fn.lanes(1):
            for k, position in enumerate(offsets):
                store(buffer, position, value.part(k, 1) if value.width > 1 else value)
        return
    if span.width == 1 < value.width:  # the lanes lie along an axis of size 1
        value = value.part(0, 1)
    value = span.spread(value.astype(_in_memory(dtype)).widened(min(fn.width, span.width)))
    if span.is_whole:
        fn.do(f"store {value}, ptr {span.pointer}, align {dtype.itemsize}")
    else:
        name, *where = span.masked("store")
        fn.call("void", name, (value.type, value.name), *where)
