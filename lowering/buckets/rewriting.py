"""Turning a program with static shapes into the one for its whole bucket of sizes."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from typing import Any, NamedTuple

from xdsl.ir import SSAValue

from pir.core.building.builder import Builder, derived_from
from pir.core.building.value import Value, handles
from pir.core.definition import unpack
from pir.core.definition.inputs_outputs import Input, Output, inputs_of, outputs_of
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import DYNAMIC, Array, Shape, TensorType, tensor_type
from pir.core.ir.xdsl_adapter import set_type
from pir.core.operation import Op, defined_by, replace
from pir.core.program import Program
from pir.core.rewrite.passes import compiling
from pir.dialects import cf, pd_op
from pir.lowering.buckets.capacities import Capacities
from pir.lowering.buckets.steadiness import constant_key, offsets_of
from pir.lowering.padding.padded import Padded
from pir.lowering.padding.rules import Site, padded
from pir.lowering.passes.native_preparation import make_shapes_static
from pir.transforms import simplify
from pir.transforms.constants import is_constant, splat_of
from pir.transforms.specialise import specialise


class Fit(NamedTuple):
    """How the inputs and outputs of one signature fit into the program of its bucket."""

    capacities: list[Shape]  # of the inputs
    lifted: list[Array]  # to be fed after them
    shapes: list[Shape]  # of the real parts of the outputs


def bucketed(
    program: Program, shapes: Mapping[str, Shape], steady: Collection[Hashable]
) -> tuple[Program, Fit] | None:
    """A copy that pads each size and lifts each constant that is not `steady`, if there is one."""
    with compiling():
        try:
            copy = specialise(program, shapes, native=True)
            simplify(copy, final=True)
            make_shapes_static(copy)
            return copy, _pad(copy, Capacities(copy, steady))
        except Error:  # such as shapes that do not fit in a branch, which may never run
            return None


def _shapes(values: Collection[SSAValue]) -> list[Shape]:
    return [x.type.shape if isinstance(x.type, TensorType) else () for x in values]


def _pad(program: Program, p: Capacities) -> Fit:
    inputs = _shapes([op.results[0] for op in inputs_of(program.block)])
    outputs = _shapes([op.operands[0] for op in outputs_of(program.block)])
    real = {
        op: (_shapes(op.operands), _shapes(op.results), offsets_of(op)) for op in program.walk()
    }
    for op, (operands, results, offsets) in real.items():
        site = Site(op, list(map(Padded, handles(op.operands), operands)), results)
        with Builder.before(op), derived_from(op):
            new = _rewrite(site, p, moves=any(p.moves(x.number) for x in offsets))
        if new is not op:
            assert tuple(x.type for x in unpack(new)) == op.result_types
            replace(op, [x.ssa for x in unpack(new)])
    return Fit(list(map(p.capacities, inputs)), p.lifted, outputs)


def _rewrite(site: Site, p: Capacities, moves: bool) -> Any:
    """New results, or the op if it stays."""
    op, definition = site.op, site.op.definition
    sizes = [n for shape in (*(x.shape for x in site.operands), *site.shapes) for n in shape]
    changes, is_dynamic = p.changes(*sizes), DYNAMIC in sizes
    if is_dynamic and (op.regions or isinstance(definition, cf.StackOp | cf.Yield)):
        raise Error("a value with padding might flow into one whose size depends on data")
    for x in defined_by(op) if changes else ():
        set_type(x, tensor_type(x).with_shape(p.capacities(tensor_type(x).shape)))
    if isinstance(definition, Input):  # the value of a parameter is no part of the program
        return p.feed(f"{op.name}.{op.attrs['name']}", tensor_type(op.results[0]))
    if is_constant(definition) and (changes or constant_key(op) not in p.steady):
        return _constant(op, p)
    if not (changes or moves) or isinstance(definition, Output):
        return op
    results = None if is_dynamic else padded(definition, site, p)
    return _on_real_elements(site, p) if results is None else results


def _on_real_elements(site: Site, p: Capacities) -> list[Value]:
    """For any op. Its operands are cut to sizes that are dynamic, so it takes an array kernel."""

    def padded_again(x: Value, shape: Shape) -> Any:
        if DYNAMIC not in shape:
            room = pd_op.full(p.capacities(shape), 0, x.dtype)
            return pd_op.index_put.update(room, p.real_part(shape), x)
        if p.changes(*shape) or x.shape != shape:
            raise Error("a tensor has a size that is padded beside one that depends on data")
        return x

    operands = (pd_op.index.select(x.value, p.real_part(x.shape)) for x in site.operands)
    results = unpack(site.op.definition.build(*operands, **site.op.attrs))
    return list(map(padded_again, results, site.shapes))


def _constant(op: Op, p: Capacities) -> Any:
    kind = tensor_type(op.results[0])
    if (splat := splat_of(op.results[0])) is None:
        return p.lift(op.attrs["values"])
    if constant_key(op) in p.steady:
        return pd_op.full(kind.shape, op.attrs["value"], kind.dtype)
    return pd_op.expand(p.lift(splat), kind.shape)
