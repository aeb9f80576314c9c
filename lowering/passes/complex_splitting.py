"""Complex splitting: each complex value becomes two real ones, all that native code can hold.

    %z = multiply(%x, %y)   ->   %z_re = subtract(multiply(%x_re, %y_re), multiply(%x_im, %y_im))
                                 %z_im = add(multiply(%x_re, %y_im), multiply(%x_im, %y_re))

An elementwise op is split by its scalar formula, and a linear one is applied to each part. Any
other keeps its array kernel, and gets the parts interleaved.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from xdsl.ir import Block, SSAValue

from pir.core.building.builder import Builder, derived_from
from pir.core.building.transactions import transaction
from pir.core.building.value import Value, handles
from pir.core.definition import unpack
from pir.core.definition.inputs_outputs import Input, Output, inputs_of, outputs_of
from pir.core.definition.op_def import has_complex
from pir.core.diagnostics.errors import Error
from pir.core.ir.interfaces import IfLike, LoopLike
from pir.core.ir.traits import Trait
from pir.core.ir.types import TensorType, is_complex, real_dtype, tensor_type
from pir.core.operation import Op, loop_around, ops_of, pass_on_name
from pir.core.program import Program
from pir.dialects import cf, pd_kernel, pd_op
from pir.lowering.kernels.registry import is_registered
from pir.lowering.kernels.selection import kernel_key
from pir.lowering.passes import complex_math
from pir.lowering.passes.complex_math import Parts
from pir.transforms.constants import splat_of
from pir.transforms.specialise import building_kernels


def split_complex(program: Program) -> bool:
    """For a specialised program. Returns whether it had complex values."""
    if not any(map(has_complex, program.walk())):
        return False
    split, block = Program(), program.block
    with building_kernels(native=True), Builder(split.block):
        splitter = _Splitter()
        splitter.inputs(inputs_of(block))
        splitter.ops([op for op in ops_of(block) if not isinstance(op.definition, Input | Output)])
        splitter.outputs(outputs_of(block))
    program.take(split)
    return True


def _parts_of(pairs: Any) -> Parts:
    return Parts(pairs[..., 0], pairs[..., 1])


def _pairs_of(z: Parts) -> Any:
    return pd_op.stack([z.real, z.imag], -1)


def _flat(values: Iterable[Any]) -> list[Value]:
    return [y for x in values for y in ((x.real, x.imag) if isinstance(x, Parts) else (x,))]


def _flat_types(values: Iterable[SSAValue]) -> list[TensorType]:
    types = list(map(tensor_type, values))
    return [x.with_dtype(real_dtype(x.dtype)) for x in types for _ in range(1 + x.is_complex)]


def _attrs_for(part: str, op: Op) -> dict[str, Any]:
    """Those of a constant hold its dtype and its numbers."""
    attrs = dict(op.attrs)
    if "dtype" in attrs:
        attrs["dtype"] = real_dtype(attrs["dtype"])
    return attrs | {name: getattr(attrs[name], part) for name in {"value", "values"} & {*attrs}}


class _Splitter:
    def __init__(self) -> None:
        self.new: dict[SSAValue, Any] = {}
        self.rules: dict[Any, Callable[[Op, Sequence[Any]], Any]] = {
            LoopLike: self.loop,
            IfLike: self.branch,
            cf.yield_: lambda op, operands: cf.yield_(_flat(operands)),
            cf.tuple_push: lambda op, operands: cf.tuple_push(operands[0], _flat(operands[1:])),
            cf.tuple_pop: lambda op, operands: cf.tuple_pop(operands[0], _flat_types(op.results)),
        }

    def inputs(self, ops: Sequence[Op]) -> None:
        """They stay first and the outputs last, so that all between can be one native region."""
        for op in ops:
            with derived_from(op):
                self.new[op.results[0]] = self.copy(op, [])[0]
        given = [x for x in self.new if is_complex(x.type)]
        pairs = [pd_op.as_real(self.new[x]) for x in given]
        self.new.update(zip(given, map(_parts_of, pairs)))

    def outputs(self, ops: Sequence[Op]) -> None:
        for op, value in zip(ops, self.joined([self.new[op.operands[0]] for op in ops])):
            with derived_from(op):
                self.copy(op, [value])

    def joined(self, values: Sequence[Any]) -> list[Value]:
        pairs = [_pairs_of(x) if isinstance(x, Parts) else x for x in values]
        return [pd_op.as_complex(y) if isinstance(x, Parts) else x for x, y in zip(values, pairs)]

    def ops(self, ops: Sequence[Op]) -> None:
        for op in ops:
            with derived_from(op):
                operands = [self.new[x] for x in op.operands]
                results = self.rules.get(op.kind, self.ordinary)(op, operands)
            self.define(op.results, _flat(unpack(results)) if op.results else [])

    def define(self, olds: Sequence[SSAValue], flat: Iterable[Value]) -> None:
        news = iter(flat)
        for old in olds:
            self.new[old] = Parts(next(news), next(news)) if is_complex(old.type) else next(news)
            pass_on_name(old, _flat([self.new[old]])[0].ssa)

    def region(self, old: Block, new: Block) -> None:
        self.define(old.args, handles(new.args))
        with Builder(new):
            self.ops(ops_of(old))

    def loop(self, op: Op, operands: Sequence[Any]) -> Any:
        loop = pd_op.while_(operands[0], _flat(operands[1:]), _flat_types(op.results))
        self.region(op.blocks[0], loop.body)
        return loop.results

    def branch(self, op: Op, operands: Sequence[Any]) -> Any:
        branch = pd_op.if_(operands[0], _flat_types(op.results))
        for blocks in zip(op.blocks, branch.op.blocks):
            self.region(*blocks)
        return branch.results

    def copy(self, op: Op, operands: Sequence[Value]) -> list[Value]:
        return handles(op.definition.create(operands, op.result_types, op.attrs).results)

    def ordinary(self, op: Op, operands: Sequence[Any]) -> Any:
        definition = op.definition
        if not has_complex(op):
            return self.copy(op, operands)
        if definition.has(Trait.LINEAR) or definition.shape_operands:
            return self.by_parts(op, operands)
        if definition is pd_op.as_real:
            return _pairs_of(*operands)
        if definition is pd_op.as_complex:
            return _parts_of(*operands)
        if definition is pd_op.cast and not isinstance(operands[0], Parts):
            real = pd_op.cast(operands[0], real_dtype(op.attrs["dtype"]))
            return Parts(real, pd_op.zeros_like(real))
        if definition is pd_op.matmul:
            return _product(*operands)
        if definition.has(Trait.ELEMENTWISE) and definition.native:
            with suppress(AttributeError, Error, TypeError), transaction():  # `m` lacks something
                return self.by_formula(op, operands)
        return self.by_kernel(op, operands)

    def by_parts(self, op: Op, operands: Sequence[Any]) -> Any:
        def of(part: str) -> Sequence[Value]:
            parts = [getattr(x, part) if isinstance(x, Parts) else x for x in operands]
            return unpack(op.definition.build(*parts, **_attrs_for(part, op)))

        is_real = not any(map(is_complex, op.result_types))  # it reads only a shape
        return of("real") if is_real else list(map(Parts, of("real"), of("imag")))

    def by_formula(self, op: Op, operands: Sequence[Any]) -> list[Value]:
        scalar = op.definition.scalar  # type: ignore[attr-defined]
        results = _flat([scalar(complex_math, *operands, **op.attrs)])
        if op.definition is pd_op.complex:
            like = results[0] + results[1]
            results = [pd_op.expand_as(part, like) for part in results]
        if [x.type for x in results] != _flat_types(op.results):
            raise TypeError
        return results

    def by_kernel(self, op: Op, operands: Sequence[Any]) -> Any:
        definition = op.definition
        is_called = loop_around(op) and definition.kernel and not definition.has_effect
        if (is_called or definition.native_on_pairs) and not is_registered(kernel_key(op, "cpu")):
            positions = [k for k, x in enumerate(operands) if isinstance(x, Parts)]
            pairs = [_pairs_of(x) if isinstance(x, Parts) else x for x in operands]
            attrs = {"op": op.name, "attrs": list(op.attrs.items()), "pairs": positions}
            results = unpack(pd_kernel.call_on_pairs.build(*pairs, **attrs))
        else:
            whole = self.copy(op, self.joined(operands))
            results = [pd_op.as_real(x) if is_complex(x.type) else x for x in whole]
        return [_parts_of(y) if is_complex(x.type) else y for x, y in zip(op.results, results)]


def _product(x: Parts, y: Parts) -> Parts:
    """An operand that was real costs half as much."""
    if splat_of(x.imag.ssa) == 0:
        return Parts(x.real @ y.real, x.real @ y.imag)
    if splat_of(y.imag.ssa) == 0:
        return Parts(x.real @ y.real, x.imag @ y.real)
    return Parts(x.real @ y.real - x.imag @ y.imag, x.real @ y.imag + x.imag @ y.real)
