"""How an op is declared: all of its rules are in one subclass of `OpDef`."""

from __future__ import annotations

import functools
import re
from collections import namedtuple
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np
from xdsl import traits as xdsl_traits
from xdsl.ir import Attribute, Block, OpTraits, Region

from pir.core.building.builder import current_builder, is_building, state
from pir.core.building.operands import as_tensor
from pir.core.building.transactions import atomic
from pir.core.building.value import Tensor, Value, handles
from pir.core.definition.checked_kernels import checked
from pir.core.definition.signature import OpSignature, unpack
from pir.core.diagnostics.errors import Error
from pir.core.diagnostics.location import user_location
from pir.core.ir.attributes import Literal, cache_key, freeze
from pir.core.ir.interfaces import IfLike, LoopLike, RegionBranch
from pir.core.ir.registry import lookup, register
from pir.core.ir.traits import Trait
from pir.core.ir.types import Array, TensorType, VectorType, format_types, is_complex
from pir.core.ir.xdsl_adapter import new_op
from pir.core.operation import Op, contents_read, read_in_regions
from pir.core.support.graphs import Flow

if TYPE_CHECKING:
    from pir.core.definition.grad_op import GradOp

Attrs: TypeAlias = Mapping[str, Any]
Rule: TypeAlias = Callable[..., Any]
#: By operand position, a function that builds a replacement, which broadcasts to the operand.
SafeOperands: TypeAlias = dict[int, Callable[[], Tensor]]

# Costs, in elements of a cheap op such as an add.
EXPENSIVE = 4  # an element of an op such as `exp`
SCATTERED = 16  # an element that is accessed through an index
PRODUCTS_PER_UNIT = 4  # multiply-adds of a matrix product that cost as much as one cheap element

Namespace: TypeAlias = Any  # numpy or cupy; in a scalar formula, lowering.codegen.math.scalar_math


class OpDef(OpSignature):
    """An op. Subclass it, and make one instance with the op's name; calling that builds the op.

    A primitive gives `infer`, `kernel`, `vjp`, `native` and `vmap`; a `Composite` gives `expand`
    and may leave out the rest. Operands are positional and attributes keyword-only in all of them.

    infer(*types, **attrs)
        The result types. Raises `Error` for operands or attributes that make no sense.
    kernel(xp, *arrays, **attrs)
        The results on numpy or cupy. It never writes to its operands, and unless the op is a view
        it returns none of their memory. If it also takes `out=None`, it writes each result into
        the array given for it there, which lets the op reuse memory.
    expand(*values, **attrs)
        The same results from simpler ops.
    vjp(grad, ..., **attrs)
        A gradient, or None, for each operand. After `grad` it names those of the operands, and
        `out`, that it needs. With several results, `grad` and `out` are tuples. For complex
        numbers it is the plain transpose, with no conjugates: `grad * y` for `x * y`.
    native(g, result_type, *operands, **attrs)
        The result in generated code, written with the emitter `g`.
    native_shape(g, *operands, **attrs)
        The shape of the result, or of each, where sizes are known only at run time. It checks the
        sizes with `g.sizes`, and promises that `native` works with them.
    native_on_pairs(g, result_type, *operands, **attrs)
        `native` for complex numbers, which it gets and gives as pairs of floats along a last axis.
    vmap(*operands, **attrs)
        The results for a whole batch, with the batch axis first, from `Batched` operands. Without
        this rule, or if it returns None, the op is expanded or else runs in a loop over the batch.
    """

    infer: Rule
    kernel: Rule | None = None
    expand: Rule | None = None
    vjp: Rule | None = None
    native: Rule | None = None
    native_shape: Rule | None = None
    native_on_pairs: Rule | None = None
    vmap: Rule | None = None

    #: Set by `grad_op.py`, since a `GradOp` is itself an `OpDef`.
    grad_op_class: ClassVar[type[GradOp]]

    result_names: ClassVar[tuple[str, ...]] = ("out",)
    traits: ClassVar[Set[Trait]] = frozenset()
    #: The positions of the operands that are read only for their shape.
    shape_operands: ClassVar[tuple[int, ...]] = ()
    region_count: ClassVar[int] = 0
    interface: ClassVar[type[RegionBranch] | None] = None
    #: Goes up when the op's meaning changes, so that patterns written for the old one decline.
    version: ClassVar[int] = 1
    #: The NumPy ufunc that this op is.
    ufunc: ClassVar[np.ufunc | None] = None
    #: False cuts gradients off. An op that is differentiable but has no rule is an error.
    differentiable: ClassVar[bool] = True
    #: Does something besides giving results, so it is never merged, moved or recomputed.
    has_effect: ClassVar[bool] = False
    #: Its kernel takes only NumPy's arrays, so a CUDA place copies its operands to the host.
    needs_host: ClassVar[bool] = False

    def __init__(self, name: str) -> None:
        if not re.fullmatch(r"[A-Za-z_]\w*(\.\w+)+", name, re.ASCII):
            raise Error(f"{name!r} is not an op name", hint='write it as "dialect.op"')
        self.name = name
        self.op_class: type[Op] = type(
            type(self).__name__,
            (Op,),
            {"name": name, "definition": self, "traits": OpTraits(self._xdsl_traits)},
        )
        if self.kernel is not None and not self.is_built_in:
            self.kernel = checked(self, self.kernel)
        register(self)
        self.grad_op: GradOp | None = None
        if self.vjp is not None and not self.has(Trait.INLINE_GRADIENT) and self.differentiable:
            self.grad_op = self.grad_op_class(self)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.traits = frozenset().union(*(vars(base).get("traits", ()) for base in cls.__mro__))
        if "__call__" in vars(cls):
            cls.__call__ = atomic(cls.__call__, is_call_of_op=True)  # type: ignore[method-assign]

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def __reduce__(self) -> Any:
        """A user's op is declared again where it is unpickled."""
        if self.is_built_in:
            return lookup, (self.name,)
        made = ("op_class", "kernel", "grad_op")
        return object.__new__, (type(self),), {k: v for k, v in vars(self).items() if k not in made}

    def __setstate__(self, settings: dict[str, Any]) -> None:
        vars(self).update(settings)
        OpDef.__init__(self, self.name)

    def has(self, *traits: Trait) -> bool:
        """Whether it has any of `traits`."""
        return not self.traits.isdisjoint(traits)

    @property
    def is_built_in(self) -> bool:
        return type(self).__module__.startswith("pir.")

    @property
    def takes_complex(self) -> bool:
        is_declared = self.ufunc is not None or self.has(Trait.COMPLEX, Trait.LINEAR)
        return is_declared or not self.name.startswith("pd_op.")

    def _xdsl_traits(self) -> tuple[xdsl_traits.OpTrait, ...]:
        """For xDSL's own tools. pir asks the definition instead."""
        if self.has(Trait.TERMINATOR):
            return xdsl_traits.IsTerminator(), xdsl_traits.Pure()
        if self.region_count:
            return (xdsl_traits.RecursiveMemoryEffect(),)
        return (
            xdsl_traits.MemoryWriteEffect() if self.has_effect else xdsl_traits.NoMemoryEffect(),
        )

    # Building.

    @functools.partial(atomic, is_call_of_op=True)
    def __call__(self, *arguments: Any, **attrs: Any) -> Tensor:
        """Build the op, or outside a builder compute it. Override this to accept looser input."""
        operands, bound = self.bind(arguments, attrs)
        return self.build(*operands, **bound)

    def build(self, /, *operands: Tensor, **attrs: Any) -> Tensor:
        """The op with exactly these operands and attributes."""
        operands = tuple(map(as_tensor, operands))
        attrs = {name: freeze(value) for name, value in attrs.items()}
        if not is_building() and not any(isinstance(x, Value) for x in operands):
            return self._compute(operands, attrs)
        current_builder()  # without one, that is the error to report
        result_types = self.result_types([x.type for x in operands], attrs)
        return self.pack(handles(self.create(operands, result_types, attrs).results))

    def rebuild(self, operands: Sequence[Value], attrs: Attrs) -> Tensor:
        """The op again, on operands whose types may have become more exact."""
        return (self if Trait.SPECIALISES in self.traits else self.build)(*operands, **attrs)

    def create(
        self,
        operands: Sequence[Value],
        result_types: Sequence[Attribute],
        attrs: Attrs,
        blocks: Sequence[Block] = (),
    ) -> Op:
        """Insert the op as it is given, with no inference."""
        builder = current_builder()
        if state.origin is None:
            for operand in operands:
                builder.require_visible(operand.ssa)
        op = new_op(
            self.op_class,
            [operand.ssa for operand in operands],
            result_types,
            {name: Literal(value) for name, value in attrs.items()},
            state.origin or user_location(),
        )
        for block in blocks:
            op.add_region(Region(block))
        builder.insert(op)
        self.check_placement(op)
        return op

    def check_placement(self, op: Op) -> None:
        """Raise `Error` if `op` cannot stand where it has just been inserted."""

    def _compute(self, arrays: Sequence[Array], attrs: Attrs) -> Tensor:
        if self.kernel is None and self.expand is None:
            current_builder()  # the op exists only in a program, so this raises
        self.result_types([TensorType(x.shape, x.dtype) for x in arrays], attrs)
        with np.errstate(all="ignore"):
            if self.kernel is None:
                assert self.expand is not None
                return self.pack(unpack(self.expand(*arrays, **attrs)))
            return self.pack(unpack(self.kernel(np, *arrays, **attrs)))

    def pack(self, results: Sequence[Tensor], names: tuple[str, ...] | None = None) -> Tensor:
        """Results as a caller gets them: none, one, or a named tuple."""
        names = names or self.result_names
        if len(results) == len(names) > 1:
            return _results_class(names)(*results)
        return results[0] if len(results) == 1 else tuple(results) or None

    # Types.

    def result_types(self, types: Sequence[Attribute], attrs: Attrs) -> Sequence[Attribute]:
        if len(types) == 1 and isinstance(types[0], VectorType) and self.is_variadic:
            types = types[0].data
        try:
            if not all(isinstance(operand, TensorType) for operand in types):
                raise Error("its operands must be tensors")
            if self.has_effect or not (types and self.is_built_in):
                return unpack(self.infer(*types, **attrs))
            return _inferred(self, tuple(types), *cache_key(attrs))
        except Error as error:
            error.op_name = self.name
            if types:
                error.details = [f"received {format_types(types)}"]
            raise

    def verify(self, op: Op) -> None:
        """Raise `Error` unless `op` is one that `build` could have made."""
        operands, attrs = self.bind(op.operand_types, op.attrs)
        if len(operands) != len(op.operands) or attrs.keys() != op.attributes.keys():
            raise Error(f"{self.usage}, and each must be written out")
        self.verify_attribute_kinds(attrs)
        expected_types = self.result_types(operands, attrs)
        if tuple(expected_types) != op.result_types:
            raise Error(
                "its result types do not follow from its operands",
                f"declared {format_types(op.result_types)}",
                f"expected {format_types(expected_types)}",
            )

    def migrate(self, attrs: Attrs, version: int) -> Attrs:
        """For a saved program: the attributes that mean in `version + 1` what `attrs` meant."""
        raise Error(f"version {version} of this op cannot be converted to version {version + 1}")

    # What analyses ask.

    def semantics(self, op: Op) -> OpDef:
        """The op that `op` computes, which for a kernel call is not its own definition."""
        return self

    def shape_only(self, op: Op) -> Collection[int]:
        """The positions of the inputs whose contents `op` never reads."""
        return self.shape_operands

    def can_raise(self, op: Op) -> bool:
        """Whether running `op` may fail, other than by a shape mismatch."""
        return Trait.CAN_RAISE in self.traits

    def safe_operands(self, op: Op) -> SafeOperands | None:
        """Operands on which an op that `can_raise` does not, for masked-out elements.

        None if there are none. Passes call `safe_operands_of`, which covers the other ops too.
        """
        return None

    def cost(self, operands: Sequence[TensorType], result: TensorType, size: int) -> int:
        """For an op without a subscript, whose largest tensor has `size` elements."""
        if self.has(Trait.VIEW):
            return 0
        return size if self.has(Trait.CHEAP) else size * EXPENSIVE

    def is_native(self, op: Op) -> bool:
        """Whether `native` can generate `op`, at its types."""
        return self.native is not None and (self.native_shape is not None or is_static(op))

    def prefers_kernel(self, op: Op) -> bool:
        """Whether, at the static sizes of `op`, the array kernel is far faster than native code."""
        return False

    def inplace_pairs(self, op: Op, place: str) -> Iterable[tuple[int, int]]:
        """Each (result, input) such that the kernel on "cpu" or "cuda" may overwrite the input."""
        if self.has(Trait.ELEMENTWISE):
            inputs = op.inputs[:1] if self.is_variadic else op.inputs  # of a list, the first
            return [(0, k) for k, x in enumerate(inputs) if x.type == op.results[0].type]
        return [(0, 0)] if self.has(Trait.UPDATE) else []

    def flows(self, op: Op) -> Iterable[Flow]:
        """Which results depend on the contents of which inputs."""
        if op.implements(LoopLike):
            return [([x.start, x.next], [x.arg, x.result]) for x in LoopLike(op).variables]
        if op.implements(IfLike):
            return [(IfLike(op).sources(x.index), [x]) for x in op.results]
        return [([*contents_read(op), *read_in_regions(op)], op.results)]

    def picked(self, op: Op) -> Sequence[Tensor | None]:
        """For each operand of an op that `SELECTS`, the elements that it takes; None for all."""
        return [None] * len(op.inputs)

    def live_operands(self, op: Op, live: Value) -> Sequence[Tensor | None]:
        """For each operand, the elements that the `live` ones of the result depend on.

        `live` is a mask of the result's rank, and masks broadcast. None stands for all elements.
        """
        return [None] * len(op.inputs)

    def needs_mask(self, op: Op) -> bool:
        """Whether a derivative may be NaN or infinite outside the `live_operands`."""
        return False

    def bound_kernel(self, xp: Namespace, attrs: Attrs) -> Callable[..., Any]:
        """The kernel as a function of arrays alone."""
        assert self.kernel is not None
        return functools.partial(self.kernel, xp, **attrs)


def is_static(op: Op) -> bool:
    return all(getattr(x.type, "is_static", True) for x in (*op.inputs, *op.results))


def has_complex(op: Op) -> bool:
    return any(is_complex(x.type) for x in (*op.inputs, *op.results))


def safe_operands_of(op: Op) -> SafeOperands | None:
    """Empty if `op` cannot fail anyway, and None if no operands are known to be safe."""
    if not op.definition.can_raise(op):
        return {}
    return op.definition.safe_operands(op) if is_static(op) or op.has(Trait.ELEMENTWISE) else None


@functools.lru_cache(maxsize=4096)
def _inferred(
    definition: OpDef, types: tuple[Attribute, ...], *attrs: tuple[str, Literal]
) -> Sequence[Attribute]:
    """Cached, since a program repeats a few signatures. Its ops then share their types too."""
    if any(map(is_complex, types)) and not definition.takes_complex:
        raise Error("it is not defined for complex numbers", hint="take .real, .imag or abs first")
    return tuple(unpack(definition.infer(*types, **{name: x.data for name, x in attrs})))


@functools.cache
def _results_class(names: tuple[str, ...]) -> Any:
    return namedtuple("Results", names)
