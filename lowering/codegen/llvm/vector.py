"""A scalar or vector SSA value, with NumPy's operators, type promotion and rounding."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from pir.core.diagnostics.errors import Error
from pir.core.ir.types import (
    BOOL,
    DTYPES,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    UINT64,
    DType,
    working_dtype,
)
from pir.lowering.codegen.llvm.function import Function


def llvm_type(dtype: DType, width: int = 1) -> str:
    element = DTYPES[dtype].llvm_type
    assert element
    return element if width == 1 else f"<{width} x {element}>"


def mangled(dtype: DType, width: int) -> str:
    """A type as the names of intrinsics spell it."""
    return f"v{width}" * (width > 1) + DTYPES[dtype].name.removeprefix("u")


def _literal(value: Any, dtype: DType) -> str:
    if dtype.kind != "f":
        return str(bool(value)).lower() if dtype == BOOL else str(int(value))
    with np.errstate(all="ignore"):
        rounded = dtype.type(value)
    if dtype == FLOAT16:
        return f"0xH{int(rounded.view(np.uint16)):04X}"
    return f"0x{struct.pack('>d', rounded).hex()}"


def _arithmetic(**by_kind: str) -> tuple[Callable[..., Vector], Callable[..., Vector]]:
    """An operator and its reflection, from the instruction for each kind of dtype."""

    def apply(x: Operand, y: Operand) -> Vector:
        a, b = unify(x, y)
        if a.dtype.kind not in by_kind:
            raise Error(f"a scalar formula uses an operator that {a.dtype} does not have")
        return a.like(f"{by_kind[a.dtype.kind]} {a}, {b.name}")

    return apply, lambda y, x: apply(x, y)


def _comparison(floats: str, signed: str, unsigned: str) -> Callable[..., Any]:
    by_kind = {"f": f"fcmp {floats}", "i": f"icmp {signed}"}

    def compare(x: Operand, y: Operand) -> Vector:
        a, b = unify(x, y)
        return a.like(f"{by_kind.get(a.dtype.kind, f'icmp {unsigned}')} {a}, {b.name}", BOOL)

    return compare


class Vector:
    """`width` elements of one dtype. A width of 1 stands for the same element in every lane."""

    __slots__ = ("dtype", "fn", "name", "width")

    def __init__(self, fn: Function, name: str, dtype: DType, width: int = 1) -> None:
        self.fn, self.name, self.dtype, self.width = fn, name, dtype, width
        fn.registers[name] = self

    @classmethod
    def constant(cls, fn: Function, value: Any, dtype: DType) -> Vector:
        return cls(fn, _literal(value, dtype), dtype)

    @classmethod
    def constants(cls, fn: Function, values: list[Any], dtype: DType) -> Vector:
        if len(values) == 1:
            return cls.constant(fn, values[0], dtype)
        items = ", ".join(f"{llvm_type(dtype)} {_literal(value, dtype)}" for value in values)
        return cls(fn, f"<{items}>", dtype, len(values))

    @property
    def type(self) -> str:
        return llvm_type(self.dtype, self.width)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, instruction: str, dtype: DType | None = None) -> Vector:
        """The result of an instruction, as wide as this."""
        return Vector(self.fn, self.fn.emit(instruction), dtype or self.dtype, self.width)

    def widened(self, width: int) -> Vector:
        if self.width == width:
            return self
        assert self.width == 1
        if not self.name.startswith("%"):
            return Vector(self.fn, f"splat ({self})", self.dtype, width)
        vector = llvm_type(self.dtype, width)
        first = self.fn.emit(f"insertelement {vector} poison, {self}, i32 0")
        shuffle = (
            f"shufflevector {vector} {first}, {vector} poison, <{width} x i32> zeroinitializer"
        )
        return Vector(self.fn, self.fn.emit(shuffle), self.dtype, width)

    def part(self, start: int, width: int) -> Vector:
        """`width` of the lanes, from `start` on."""
        if width == 1:
            return Vector(self.fn, self.fn.emit(f"extractelement {self}, i32 {start}"), self.dtype)
        return self.shuffled(range(start, start + width))

    def shuffled(self, picks: Sequence[int], other: Vector | None = None) -> Vector:
        """The lanes at `picks`, where those of `other`, as wide as this, follow this one's."""
        mask = Vector.constants(self.fn, list(picks), INT32)
        second = f"{self.type} poison" if other is None else other
        shuffle = self.fn.emit(f"shufflevector {self}, {second}, {mask}")
        return Vector(self.fn, shuffle, self.dtype, len(picks))

    def cast(self, instruction: str, dtype: DType) -> Vector:
        return self.like(f"{instruction} {self} to {llvm_type(dtype, self.width)}", dtype)

    def view(self, dtype: Any) -> Vector:
        """The same bits as another dtype."""
        return self.cast("bitcast", np.dtype(dtype))

    def astype(self, dtype: Any) -> Vector:
        source, target = self.dtype, np.dtype(dtype)
        if source == target:
            return self
        if target == BOOL:
            nonzero: Vector = self != 0
            return nonzero
        if target == FLOAT16 and source != FLOAT32:
            return self._to_float32_for_half().cast("fptrunc", target)
        if source.kind == "f":
            if target.kind != "f":
                return self._to_integer(target)
            if source == FLOAT16 and target == FLOAT64:
                return self.astype(FLOAT32).astype(target)
            return self.cast("fpext" if target.itemsize > source.itemsize else "fptrunc", target)
        if target.kind == "f":
            return self.cast("sitofp" if source.kind == "i" else "uitofp", target)
        if source != BOOL and target.itemsize <= source.itemsize:
            return self.cast("trunc" if target.itemsize < source.itemsize else "bitcast", target)
        return self.cast("sext" if source.kind == "i" else "zext", target)

    def _to_integer(self, target: DType) -> Vector:
        """LLVM leaves NaN and overflow undefined; this gives what NumPy gives on x86-64."""
        wide = INT32 if np.can_cast(target, INT32) else INT64
        x = self.astype(working_dtype(self.dtype))
        lowest = np.iinfo(wide).min
        if target == UINT64:  # its upper half is that of the negative int64s
            x = select(x >= 2.0**63, x - 2.0**64, x)
        fits = intrinsic("fabs", x) < -float(lowest)
        return select(fits, x.cast("fptosi", wide), lowest).astype(target)

    def _to_float32_for_half(self) -> Vector:
        """Rounded to odd, so that rounding again to float16 is right and needs no library call."""
        single = self.astype(FLOAT32)
        if self.dtype != FLOAT64:
            return single
        back, bits = single.astype(FLOAT64), single.view(INT32)
        went_outward = ((self > 0) & (back > self)) | ((self < 0) & (back < self))
        is_inexact = (back < self) | (back > self)
        odd: Vector = (bits - went_outward.astype(INT32)) | is_inexact.astype(INT32)
        return odd.view(FLOAT32)

    __add__, __radd__ = _arithmetic(f="fadd", i="add", u="add", b="or")
    __sub__, __rsub__ = _arithmetic(f="fsub", i="sub", u="sub")
    # LLVM fuses a product with an addition only if both allow it, as `accumulate` does.
    __mul__, __rmul__ = _arithmetic(f="fmul contract", i="mul", u="mul", b="and")
    __truediv__, __rtruediv__ = _arithmetic(f="fdiv")
    __and__, __rand__ = _arithmetic(i="and", u="and", b="and")
    __or__, __ror__ = _arithmetic(i="or", u="or", b="or")
    __xor__, __rxor__ = _arithmetic(i="xor", u="xor", b="xor")
    # A count of the dtype's bits or more is undefined; formulas must rule it out.
    __lshift__, __rlshift__ = _arithmetic(i="shl", u="shl")
    __rshift__, __rrshift__ = _arithmetic(i="ashr", u="lshr")
    __lt__, __le__ = _comparison("olt", "slt", "ult"), _comparison("ole", "sle", "ule")
    __gt__, __ge__ = _comparison("ogt", "sgt", "ugt"), _comparison("oge", "sge", "uge")
    __eq__ = _comparison("oeq", "eq", "eq")
    __ne__ = _comparison("une", "ne", "ne")
    __hash__ = object.__hash__

    def __neg__(self) -> Vector:
        return self.like(
            f"fneg {self}"
            if self.dtype.kind == "f"
            else f"sub {self.type} zeroinitializer, {self.name}"
        )

    def __invert__(self) -> Vector:
        inverted: Vector = self ^ -1
        return inverted

    def __bool__(self) -> bool:
        raise Error("a scalar formula cannot use Python's `if` on an element", hint="use m.where")


Operand: TypeAlias = Any  # a `Vector`, or a Python number that takes the other operand's dtype


def unify(*operands: Operand) -> list[Vector]:
    """The operands in one dtype and one width."""
    given = [x for x in operands if isinstance(x, Vector)]
    fn, dtype, width = given[0].fn, given[0].dtype, max(x.width for x in given)
    if any(x.dtype != dtype for x in given) or (
        dtype.kind != "f" and any(type(x) is float and not x.is_integer() for x in operands)
    ):
        dtype = np.result_type(*(x.dtype if isinstance(x, Vector) else x for x in operands))
    return [
        (x.astype(dtype) if isinstance(x, Vector) else Vector.constant(fn, x, dtype)).widened(width)
        for x in operands
    ]


def select(cond: Vector, x: Operand, y: Operand) -> Vector:
    if not isinstance(x, Vector) and not isinstance(y, Vector):
        x = Vector.constant(cond.fn, x, np.result_type(x, y))
    x, y = unify(x, y)
    x, y = (side.widened(max(cond.width, side.width)) for side in (x, y))
    picked: Vector = x.like(f"select {cond.astype(BOOL)}, {x}, {y}")
    return picked


def intrinsic(name: str, *operands: Operand) -> Vector:
    """`llvm.<name>`, whose operands and result have one type."""
    x, *_ = lanes = unify(*operands)
    full_name = f"llvm.{name}.{mangled(x.dtype, x.width)}"
    result = x.fn.call(x.type, full_name, *((each.type, each.name) for each in lanes))
    return Vector(x.fn, result, x.dtype, x.width)


def mul_add(x: Operand, y: Operand, z: Operand) -> Operand:
    """`x * y + z`, with one rounding if they are floats and the processor can fuse them."""
    x, y, z = unify(x, y, z)
    return intrinsic("fmuladd", x, y, z) if x.dtype.kind == "f" else x * y + z


#: `x + y` as a step of a sum, which may fuse with the product that gave a term.
accumulate, _ = _arithmetic(f="fadd contract", i="add", u="add", b="or")


def active_lanes(fn: Function) -> Vector:
    """Which lanes are in bounds."""
    if isinstance(fn.active, int):
        return Vector.constants(fn, [lane < fn.active for lane in range(fn.width)], BOOL)
    mask: Vector = Vector.constants(fn, list(range(fn.width)), INT32) < fn.active.astype(INT32)
    return mask


def all_lanes_are_active(fn: Function) -> bool:
    return isinstance(fn.active, int) and fn.active >= fn.width


def any_lane(cond: Vector) -> Vector:
    """Whether `cond` holds in some lane that is in bounds."""
    if cond.width == 1:
        return cond
    fn = cond.fn
    cond = cond if all_lanes_are_active(fn) else cond & active_lanes(fn)
    name = f"llvm.vector.reduce.or.{mangled(BOOL, cond.width)}"
    return Vector(fn, fn.call("i1", name, (cond.type, cond.name)), BOOL)


def first_where(cond: Vector, lanes: Vector) -> Vector:
    """The first of the `lanes` in which `cond` holds. There must be one that is in bounds."""
    if lanes.width == 1:
        return lanes
    fn, bits = lanes.fn, f"i{lanes.width}"
    mask = fn.emit(f"bitcast {cond.widened(lanes.width)} to {bits}")
    first = fn.call(bits, f"llvm.cttz.{bits}", (bits, mask), ("i1", "true"))
    return Vector(fn, fn.emit(f"extractelement {lanes}, {bits} {first}"), lanes.dtype)


class Variable:
    """A mutable value, for loops and branches. LLVM promotes its alloca to registers."""

    def __init__(self, initial: Vector) -> None:
        self._like = initial
        self._pointer = initial.fn.allocate(initial.type, 64 if initial.width > 1 else 8)
        self.set(initial)

    def get(self) -> Vector:
        return self._like.like(f"load {self._like.type}, ptr {self._pointer}")

    def set(self, value: Vector) -> None:
        value.fn.do(f"store {value.widened(self._like.width)}, ptr {self._pointer}")
