"""What stands for one of several Python objects, after a loop or branch has chosen between them."""

from __future__ import annotations

from collections.abc import Set
from enum import Enum
from typing import Any

from pir.core.building.builder import Builder
from pir.core.building.value import Value
from pir.core.diagnostics.errors import TracedValueError
from pir.core.support.interception import on_values
from pir.dialects import cf, debug, pd_op
from pir.frontend.tracers.boundary import seen
from pir.frontend.tracers.session import current
from pir.frontend.tracers.tracer import Proxy, Scalar


class _Choice(Proxy):
    """Python's containers would compare and hash it by identity, and so never find it."""

    def __eq__(self, other: Any) -> Any:
        return self.present() == other

    def __hash__(self) -> int:
        return hash(self.present())


class Maybe(_Choice):
    """`value` if `flag` holds, and otherwise `missing`: None, or `UNBOUND`."""

    def __init__(self, value: Any, flag: Value, missing: Any) -> None:
        self.value, self.flag, self.missing = value, flag, missing

    def present(self) -> Any:
        error = TypeError("a value is None here, which pir supports only in `is None`")
        return value.present() if isinstance(value := self.checked(error), Proxy) else value

    @on_values
    def checked(self, error: Exception) -> Any:
        branch = pd_op.if_(self.flag)
        for block in branch.op.blocks:
            with Builder(block):
                if block is branch.else_block:
                    debug.raise_(error)
                cf.yield_()
        current().effects += 1
        return seen(self.value)


class OneOf(_Choice):
    """A string or a member of an enum, as its number. It can be compared, printed and returned."""

    def __init__(self, codes: Set[int], code: Scalar) -> None:
        self.codes, self.code = codes, code

    @property
    def options(self) -> dict[int, Any]:
        return {code: x for (_, x), code in current().symbols.items() if code in self.codes}

    def present(self) -> Any:
        error = TracedValueError(
            f"Python needs to know which of {list(self.options.values())!r:.80} a value is",
            hint="a string that a traced branch chose can only be compared, printed or returned",
        )
        current().sources.require_static([self.code.value], error)


def is_symbol(x: Any) -> bool:
    return type(x) in (str, OneOf) or issubclass(type(x), Enum)


def code_of(symbol: Any) -> Any:
    if type(symbol) is OneOf:
        return symbol.code
    symbols = current().symbols
    return symbols.setdefault((type(symbol), symbol), len(symbols))


def codes_of(symbol: Any) -> frozenset[int]:
    return frozenset(symbol.codes if type(symbol) is OneOf else [code_of(symbol)])
