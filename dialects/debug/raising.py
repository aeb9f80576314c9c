"""Raising the user's own exception from a program as it runs."""

from __future__ import annotations

import builtins
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from xdsl.ir import Operation

from pir.core.building.builder import is_building
from pir.core.diagnostics.errors import Error, RaisedAt
from pir.core.diagnostics.location import describe
from pir.core.ir.attributes import Labelled, exact_key
from pir.core.ir.traits import Trait
from pir.core.ir.types import Array, TensorType
from pir.core.support.instances import attributes_of, native_base, slot_values
from pir.dialects.debug.printing import check_template, escaped, filled, template_of
from pir.dialects.debug.probes import Probe

# The only classes that text can name. Those left out cannot be made from a message alone.
_BUILT_IN = {
    name: kind
    for name, kind in vars(builtins).items()
    if isinstance(kind, type) and issubclass(kind, BaseException)
    if UnicodeError not in kind.__bases__ and not issubclass(kind, BaseExceptionGroup)
}
_ATOMS = (bool, int, float, str, bytes, type(None))


def _copy(error: BaseException, message: str | None = None) -> BaseException:
    """`copy.copy` would call `__init__` with `args`, which a user's class need not accept."""
    base = native_base(type(error))
    fresh: BaseException = base.__new__(type(error), *error.args)
    for name, value in slot_values(error).items():
        if value is not getattr(fresh, name, fresh):  # to OSError, None is not the same as unset
            with suppress(AttributeError):  # a read-only one comes from `args`
                object.__setattr__(fresh, name, value)
    vars(fresh).update(vars(error))
    if hasattr(error, "__notes__"):
        fresh.__notes__ = list(error.__notes__)
    fresh.args = error.args if message is None else (message,)
    if message is not None:
        with suppress(TypeError):
            base.__init__(fresh, message)  # some keep it in a field too, as ImportError does
    return fresh


@dataclass(frozen=True)
class _Prototype:
    """Equal ones raise the same, so that programs which were traced apart can share code."""

    error: BaseException = field(compare=False)
    takes_text: bool
    key: Hashable

    @classmethod
    def of(cls, error: BaseException, takes_text: bool) -> _Prototype:
        named = attributes_of(error)
        held = (*error.args, *named.values())
        is_plain = all(type(x) in _ATOMS for x in held)
        key = (type(error), *named, exact_key(held)) if is_plain else object()
        return cls(_copy(error), takes_text, key)


class _Reached(Error):
    """Carries the exception to the executor, which knows the op and raises what `at` gives."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(repr(type(error)))
        self.error = error

    def at(self, op: Operation, name: str | None = None) -> Any:
        self.error.add_note(RaisedAt(f"raised at {describe(op.location)}"))
        return self.error


class Raise(Probe):
    """Raise a copy of `error` if the program gets here. `text` is a format for its message.

    Saved or printed, the op keeps only the message and the nearest built-in class.
    """

    traits = {Trait.CAN_RAISE}

    def __call__(
        self, error: BaseException, text: str | None = None, values: Sequence[Any] = ()
    ) -> None:
        if not isinstance(error, BaseException):
            raise Error(f"it takes an exception, not {error!r:.60}", hint='write ValueError("...")')
        prototype = _Prototype.of(error, takes_text=text is not None)
        if text is None:
            if len(values):
                raise Error("it has values, but no text to put them in")
            # A KeyError puts its message in quotes, and would do so again once parsed.
            text = escaped((Exception if type(error) is KeyError else type(error)).__str__(error))
        base = next(kind for kind in type(error).__mro__ if kind in _BUILT_IN.values())
        template, operands = template_of(text, values, {})
        if not is_building():
            raise _copy(error, filled(template, operands) if prototype.takes_text else None)
        self.build(*operands, error=Labelled(base.__name__, prototype), text=template)

    def infer(self, *values: TensorType, error: str, text: str) -> None:
        if error not in _BUILT_IN:
            raise Error(f"{error!r:.60} is not a built-in exception that takes a message")
        check_template(text, values)

    def observe(self, *arrays: Array, error: str, text: str) -> None:
        message = filled(text, arrays)
        if not isinstance(error, Labelled):
            raise _Reached(_BUILT_IN[error](*filter(None, [message])))
        prototype = error.attached
        raise _Reached(_copy(prototype.error, message if prototype.takes_text else None))


raise_ = Raise("debug.raise")
