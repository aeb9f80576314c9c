"""What an op takes, read off its rules, and what `help()` and a notebook's tooltips say of it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

from pir.core.diagnostics.errors import Error

# What an attribute with each annotation may hold. Text can put anything there.
_SCALAR_KINDS: dict[Any, Any] = {"bool": int, "int": int, "float": int | float, "str": str}
_SCALAR_KINDS["complex"] = int | float | complex


class OpSignature:
    """The part of `OpDef` that knows operands and attributes by name."""

    name: str
    result_names: ClassVar[tuple[str, ...]]
    infer: Callable[..., Any]
    expand: Callable[..., Any] | None
    vjp: Callable[..., Any] | None
    __call__: Callable[..., Any]

    def __init_subclass__(cls) -> None:
        cls.__doc__ = _Doc(cls.__doc__)  # type: ignore[assignment]

    def declared_parameters(self) -> Iterable[inspect.Parameter]:
        """The op's operands and attributes, read off one of its rules."""
        return inspect.signature(self.expand or self.infer).parameters.values()

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.Signature(list(self.declared_parameters()))

    @functools.cached_property
    def operand_names(self) -> tuple[str, ...]:
        """A name that starts with `*` stands for any number of operands."""
        return positional_names(self.signature)

    @functools.cached_property
    def vjp_parameters(self) -> tuple[str, ...]:
        """The names that `vjp` takes after `grad`."""
        assert self.vjp is not None
        return positional_names(inspect.signature(self.vjp))[1:]

    @functools.cached_property
    def vjp_reads(self) -> tuple[str, ...]:
        """The operands and results that the gradient needs. `out` stands for all the results."""
        known = (*self.operand_names, *self.result_names)
        if unknown := [name for name in self.vjp_parameters if name not in (*known, "out")]:
            raise Error(
                f"the gradient of {self.name} takes `{unknown[0]}`, which is no operand or result",
                hint=f"it may name {', '.join(dict.fromkeys((*known, 'out')))}",
            )
        groups = ([name] if name in known else self.result_names for name in self.vjp_parameters)
        return tuple(dict.fromkeys(name for group in groups for name in group))

    @functools.cached_property
    def defaults(self) -> dict[str, Any]:
        """Every attribute, with its default or `inspect.Parameter.empty`."""
        parameters = self.signature.parameters.values()
        return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}

    @functools.cached_property
    def is_variadic(self) -> bool:
        return any(name.startswith("*") for name in self.operand_names)

    @property
    def usage(self) -> str:
        return f"it takes ({', '.join([*self.operand_names, *self.defaults])})"

    def bind(
        self, arguments: Sequence[Any], attrs: Mapping[str, Any]
    ) -> tuple[Sequence[Any], Mapping[str, Any]]:
        """Split a call into operands and attributes. Attributes may be given by position."""
        count = len(arguments) if self.is_variadic else len(self.operand_names)
        if len(arguments) == count and list(attrs) == list(self.defaults):
            return arguments, attrs
        by_position = dict(zip(self.defaults, arguments[count:]))
        try:
            extra = arguments[count + len(by_position) :]
            call = self.signature.bind(*arguments[:count], *extra, **by_position, **attrs)
        except TypeError as error:
            raise Error(str(error), hint=self.usage) from None
        call.apply_defaults()
        return call.args, call.kwargs

    def verify_attribute_kinds(self, attrs: Mapping[str, Any]) -> None:
        for name, value in attrs.items():
            kind = getattr(self.signature.parameters.get(name), "annotation", None)
            if not isinstance(value, _SCALAR_KINDS.get(kind, object)):
                raise Error(f"its attribute {name} must be of type {kind}, not {value!r:.40}")

    @property
    def description(self) -> str:
        return inspect.cleandoc(type(self).__doc__ or "")

    @property
    def __signature__(self) -> inspect.Signature:
        """How the op is called. Annotations are left out, as those of a rule describe types."""
        signature = inspect.signature(self.__call__)
        if "attrs" in signature.parameters and hasattr(self, "infer"):  # it passes on what it gets
            signature = self.signature
        parameters = signature.parameters.values()
        return inspect.Signature([p.replace(annotation=p.empty) for p in parameters])


class _Doc:
    """The `__doc__` of an op's class. Read from the op, it starts with the signature.

    `help` would otherwise describe the class, with all of its rules.
    """

    def __init__(self, text: str | None) -> None:
        self._text = text

    def __get__(self, op: OpSignature | None, owner: type) -> str | None:
        if op is None:
            return self._text
        return f"{op.name}{op.__signature__}\n\n{op.description}"


def positional_names(signature: inspect.Signature) -> tuple[str, ...]:
    stars = {inspect.Parameter.POSITIONAL_OR_KEYWORD: "", inspect.Parameter.VAR_POSITIONAL: "*"}
    return tuple(stars[p.kind] + p.name for p in signature.parameters.values() if p.kind in stars)


def unpack(results: Any) -> Sequence[Any]:
    """None, one result or several, as a sequence."""
    return results if isinstance(results, tuple | list) else () if results is None else (results,)
