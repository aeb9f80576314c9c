"""How an op is declared: everything about it stands in one subclass of `OpDef`."""

from __future__ import annotations

import functools
import inspect
import re
from collections import namedtuple
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, ParamSpec, TypeAlias, TypeVar

import numpy as np
from xdsl import traits
from xdsl.ir import Attribute, Block, OpTraits, Region

from pir.core.attributes import Literal, freeze
from pir.core.builder import current_builder, is_building, state, transaction
from pir.core.checked_kernels import checked
from pir.core.documentation import OpDoc, call_signature
from pir.core.errors import Error
from pir.core.location import user_location
from pir.core.operands import as_tensor
from pir.core.operation import Op
from pir.core.registry import lookup, register
from pir.core.tracebacks import reject_call, shorten
from pir.core.types import Array, TensorType, VectorType
from pir.core.value import Tensor, Value, handles

if TYPE_CHECKING:
    from pir.core.derivative import GradOp

Attrs: TypeAlias = Mapping[str, Any]
Rule: TypeAlias = Callable[..., Any]
# Data moves from each of the sources to each of the targets: SSA values, or slots of a stack.
Flow: TypeAlias = tuple[Sequence[Hashable], Sequence[Hashable]]

# What rules are handed by the layers above, which a dialect may not import.
Namespace: TypeAlias = Any  # numpy or cupy; in a scalar formula, lowering.codegen.scalar_math
Emitter: TypeAlias = Any  # lowering.codegen.emitter.Emitter
Operand: TypeAlias = Any  # a tensor, an index or lanes of generated code

# What an attribute with each annotation may hold. Text can put anything there.
_SCALAR_KINDS: dict[Any, Any] = {"bool": int, "int": int, "float": int | float, "str": str}

P = ParamSpec("P")
R = TypeVar("R")


def atomic(build: Callable[P, R]) -> Callable[P, R]:
    """Make a function that builds several ops leave none behind when it fails."""

    @functools.wraps(build)
    def build_all_or_nothing(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            with transaction():
                try:
                    return build(*args, **kwargs)
                except TypeError as error:
                    reject_call(error, build)
                    raise
        except Error as error:
            if error.op_name is None and args and isinstance(args[0], OpDef):
                error.op_name = args[0].name
            shorten(error)
            raise

    return build_all_or_nothing


class OpDef:
    """An op. Subclass it, and make one instance with the op's name; calling that builds the op.

    A primitive gives `infer`, `kernel`, `vjp` and `native`; a `Composite` gives `expand` and may
    leave out the rest. Operands are positional and attributes keyword-only in all of them.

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
        `out`, that it needs.
    native(g, result_type, *operands, **attrs)
        The result in generated code, written with the emitter `g`.
    """

    infer: Rule
    kernel: Rule | None = None
    expand: Rule | None = None
    vjp: Rule | None = None
    native: Rule | None = None

    result_names: ClassVar[tuple[str, ...]] = ("out",)
    region_count: ClassVar[int] = 0
    #: Goes up when the op's meaning changes, so that patterns written for the old one decline.
    version: ClassVar[int] = 1
    #: The NumPy ufunc that this op is.
    ufunc: ClassVar[np.ufunc | None] = None
    #: False cuts gradients off. An op that is differentiable but has no rule is an error.
    differentiable: ClassVar[bool] = True
    #: False puts the ops of `vjp` straight into the program, instead of one `<name>_grad`.
    has_grad_op: ClassVar[bool] = True
    #: Does something besides giving results, so it is never merged, moved or recomputed.
    has_effect: ClassVar[bool] = False
    #: Its kernel takes only NumPy's arrays, so a CUDA place copies its operands to the host.
    needs_host: ClassVar[bool] = False
    #: Other processes run it too, and derivatives pass through it to and from theirs.
    is_collective: ClassVar[bool] = False
    is_terminator: ClassVar[bool] = False
    #: Its region runs any number of times.
    is_loop: ClassVar[bool] = False
    #: Costs less to compute again than to save for a backward loop.
    is_cheap: ClassVar[bool] = False
    #: The result only rearranges operand 0, and may share its memory.
    is_view: ClassVar[bool] = False
    #: The result is operand 0 with a part changed. `kernel` then takes `inplace`.
    is_update: ClassVar[bool] = False
    #: Each element of the result depends on the same element of each (broadcast) operand.
    is_elementwise: ClassVar[bool] = False
    #: A NaN in an operand makes each element of the result NaN, or else leaves it as it would be.
    keeps_nan: ClassVar[bool] = False
    #: `native` gives a formula for any element, which the op's user can evaluate in its own loop.
    is_fusable: ClassVar[bool] = False
    #: `native` fills a `g.output()` of any strides, so that the result can lie as suits its users.
    fills_any_layout: ClassVar[bool] = False
    #: Reads each element of its operands once, so their formulas can be evaluated in its loop.
    fuses_operands: ClassVar[bool] = True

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
        if self.vjp is not None and self.has_grad_op and self.differentiable:
            from pir.core import derivative

            self.grad_op = derivative.GradOp(self)

    def __init_subclass__(cls) -> None:
        cls.__doc__ = OpDoc(cls.__doc__)  # type: ignore[assignment]
        if "__call__" in vars(cls):
            cls.__call__ = atomic(cls.__call__)  # type: ignore[method-assign]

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

    @property
    def description(self) -> str:
        return inspect.cleandoc(type(self).__doc__ or "")

    @property
    def is_built_in(self) -> bool:
        return type(self).__module__.startswith("pir.")

    def _xdsl_traits(self) -> tuple[traits.OpTrait, ...]:
        if self.is_terminator:
            return traits.IsTerminator(), traits.Pure()
        if self.region_count:
            return (traits.RecursiveMemoryEffect(),)
        return (traits.MemoryWriteEffect() if self.has_effect else traits.NoMemoryEffect(),)

    # The signature.

    def declared_parameters(self) -> Iterable[inspect.Parameter]:
        """The op's operands and attributes, read off one of its rules."""
        return inspect.signature(self.expand or self.infer).parameters.values()

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.Signature(list(self.declared_parameters()))

    @property
    def __signature__(self) -> inspect.Signature:
        return call_signature(self)

    @functools.cached_property
    def operand_names(self) -> tuple[str, ...]:
        """A name that starts with `*` stands for any number of operands."""
        return positional_names(self.signature)

    @functools.cached_property
    def vjp_reads(self) -> tuple[str, ...]:
        """The forward values that the gradient needs, by name."""
        assert self.vjp is not None
        return positional_names(inspect.signature(self.vjp))[1:]

    @functools.cached_property
    def defaults(self) -> dict[str, Any]:
        """Every attribute, with its default or `inspect.Parameter.empty`."""
        parameters = self.signature.parameters.values()
        return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}

    @functools.cached_property
    def is_variadic(self) -> bool:
        return any(name.startswith("*") for name in self.operand_names)

    def bind(self, arguments: Sequence[Any], attrs: Attrs) -> tuple[Sequence[Any], Attrs]:
        """Split a call into operands and attributes. Attributes may be given by position."""
        count = len(arguments) if self.is_variadic else len(self.operand_names)
        if len(arguments) == count and list(attrs) == list(self.defaults):
            return arguments, attrs
        by_position = dict(zip(self.defaults, arguments[count:]))
        try:
            extra = arguments[count + len(by_position) :]
            call = self.signature.bind(*arguments[:count], *extra, **by_position, **attrs)
        except TypeError as error:
            expected = ", ".join([*self.operand_names, *self.defaults])
            raise Error(str(error), hint=f"it takes ({expected})") from None
        call.apply_defaults()
        return call.args, call.kwargs

    # Building.

    @atomic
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
        current_builder()
        result_types = self.result_types([x.type for x in operands], attrs)
        return self.pack(handles(self.create(operands, result_types, attrs).results))

    def rebuild(self, operands: Sequence[Value], attrs: Attrs) -> Tensor:
        """The op again, on operands whose types may have become more exact."""
        return self.build(*operands, **attrs)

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
        op = self.op_class.create(
            operands=[operand.ssa for operand in operands],
            result_types=result_types,
            attributes={name: Literal(value) for name, value in attrs.items()},
            regions=[Region(block) for block in blocks],
            location=state.origin or user_location(),
        )
        builder.insert(op)
        return op

    def _compute(self, arrays: Sequence[Array], attrs: Attrs) -> Tensor:
        if self.kernel is None and self.expand is None:
            current_builder()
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
            literals = ((name, Literal(value)) for name, value in attrs.items())
            return _inferred(self, tuple(types), *literals)
        except Error as error:
            error.op_name = self.name
            if types:
                error.details = [f"received {', '.join(map(str, types))}"]
            raise

    def verify(self, op: Op) -> None:
        """Raise `Error` unless `op` is one that `build` could have made."""
        operands, attrs = self.bind(op.operand_types, op.attrs)
        if len(operands) != len(op.operands) or attrs.keys() != op.attributes.keys():
            expected = ", ".join([*self.operand_names, *self.defaults])
            raise Error(f"it takes ({expected}), and each must be written out")
        self.verify_attribute_kinds(attrs)
        expected_types = self.result_types(operands, attrs)
        if tuple(expected_types) != op.result_types:
            raise Error(
                "its result types do not follow from its operands",
                f"declared {', '.join(map(str, op.result_types))}",
                f"expected {', '.join(map(str, expected_types))}",
            )

    def verify_attribute_kinds(self, attrs: Attrs) -> None:
        for name, value in attrs.items():
            kind = getattr(self.signature.parameters.get(name), "annotation", None)
            if not isinstance(value, _SCALAR_KINDS.get(kind, object)):
                raise Error(f"its attribute {name} must be of type {kind}, not {value!r:.40}")

    def migrate(self, attrs: Attrs, version: int) -> Attrs:
        """For a saved program: the attributes that mean in `version + 1` what `attrs` meant."""
        raise Error(f"version {version} of this op cannot be converted to version {version + 1}")

    # What analyses ask.

    def semantics(self, op: Op) -> OpDef:
        """The op that `op` computes, which for a kernel call is not its own definition."""
        return self

    def shape_only(self, op: Op) -> Collection[int]:
        """The positions of the inputs whose contents `op` never reads."""
        return ()

    def can_raise(self, op: Op) -> bool:
        """Whether running `op` may fail, shapes that do not fit aside."""
        return False

    def prefers_kernel(self, op: Op) -> bool:
        """Whether, at the static sizes of `op`, the array kernel is far ahead of native code."""
        return False

    def inplace_pairs(self, op: Op, place: str) -> Iterable[tuple[int, int]]:
        """Each (result, input) such that the kernel on "cpu" or "cuda" may overwrite the input."""
        if self.is_elementwise:
            inputs = op.inputs[:1] if self.is_variadic else op.inputs  # of a list, the first
            return [(0, k) for k, x in enumerate(inputs) if x.type == op.results[0].type]
        return [(0, 0)] if self.is_update else []

    def flows(self, op: Op) -> Iterable[Flow]:
        """Which results depend on the contents of which inputs."""
        ignored = self.shape_only(op)
        return [([x for k, x in enumerate(op.inputs) if k not in ignored], op.results)]

    def bound_kernel(self, xp: Namespace, attrs: Attrs) -> Callable[..., Any]:
        """The kernel as a function of arrays alone."""
        assert self.kernel is not None
        return functools.partial(self.kernel, xp, **attrs)


@functools.lru_cache(maxsize=4096)
def _inferred(
    definition: OpDef, types: tuple[Attribute, ...], *attrs: tuple[str, Literal]
) -> Sequence[Attribute]:
    """A program asks the same few questions over and over, and its ops then share their types."""
    return tuple(unpack(definition.infer(*types, **{name: x.data for name, x in attrs})))


def positional_names(signature: inspect.Signature) -> tuple[str, ...]:
    stars = {inspect.Parameter.POSITIONAL_OR_KEYWORD: "", inspect.Parameter.VAR_POSITIONAL: "*"}
    return tuple(stars[p.kind] + p.name for p in signature.parameters.values() if p.kind in stars)


@functools.cache
def _results_class(names: tuple[str, ...]) -> Any:
    return namedtuple("Results", names)


def unpack(results: Any) -> Sequence[Any]:
    """None, one result or several, as a sequence."""
    return results if isinstance(results, tuple | list) else () if results is None else (results,)
