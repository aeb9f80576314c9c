"""Cotangents as the variables of a loop, the results of a branch or a tuple on a stack."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from enum import IntEnum
from typing import TypeVar

from xdsl.ir import SSAValue

from pir.autodiff.cotangents import Cotangent, Cotangents, gradient_type
from pir.autodiff.live_elements import constant_mask, spread
from pir.core.building.transactions import transaction
from pir.core.building.value import Value
from pir.core.ir.types import BOOL, TensorType

T = TypeVar("T")


class MaskForm(IntEnum):
    """Each form can hold a mask of the forms before it."""

    NONE = 0
    SCALAR = 1
    WHOLE = 2

    @classmethod
    def of(cls, cotangent: Cotangent) -> MaskForm:
        live = cotangent.live
        return cls.NONE if live is None else cls.WHOLE if live.ndim else cls.SCALAR


class _TooNarrow(Exception):
    """The body of a loop gives masks for which the loop has no variables."""


class Packing:
    """The gradient of each of `primals`, then the masks of those that have one.

    `masked` says which of them may need a mask. At first none is packed.
    """

    def __init__(self, primals: Sequence[TensorType], masked: Sequence[bool]) -> None:
        self._primals, self._masked = primals, masked
        self.forms = [MaskForm.NONE] * len(primals)

    def read(self, grads: Cotangents, values: Iterable[SSAValue]) -> list[Cotangent]:
        return list(map(grads.get, values, self._masked))

    def widen_fully(self) -> None:
        self.forms = [MaskForm.WHOLE if masked else MaskForm.NONE for masked in self._masked]

    def build_loop(self, starts: Sequence[Cotangent], build: Callable[[], T]) -> T:
        """Call `build`, whose loop body ends in `pack_next`, until the masks of that body fit.

        The first attempt packs the masks of `starts`, and the third any mask.
        """
        self.widen(starts)
        for _ in range(2):
            with suppress(_TooNarrow), transaction():
                return build()
        self.widen_fully()
        return build()

    def pack_next(self, cotangents: Sequence[Cotangent]) -> list[Value]:
        if self.widen(cotangents):
            raise _TooNarrow
        return self.pack(cotangents)

    def widen(self, cotangents: Sequence[Cotangent]) -> bool:
        """Widen the forms to hold the masks of `cotangents`, and say whether any changed."""
        before, self.forms = self.forms, list(map(max, self.forms, map(MaskForm.of, cotangents)))
        return self.forms != before

    @property
    def types(self) -> list[TensorType]:
        masks = (
            TensorType(primal.shape if form is MaskForm.WHOLE else (), BOOL)
            for primal, form in zip(self._primals, self.forms)
            if form
        )
        return [*map(gradient_type, self._primals), *masks]

    def pack(self, cotangents: Sequence[Cotangent]) -> list[Value]:
        values = [cotangent.grad for cotangent in cotangents]
        for (grad, live), form in zip(cotangents, self.forms):
            if form is MaskForm.WHOLE:
                values.append(spread(live, grad))
            elif form:
                values.append(constant_mask(True) if live is None else live)
        return values

    def unpack(self, values: Sequence[Value]) -> list[Cotangent]:
        masks = iter(values[len(self.forms) :])
        return [Cotangent(x, next(masks) if form else None) for x, form in zip(values, self.forms)]
