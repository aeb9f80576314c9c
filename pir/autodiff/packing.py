"""Cotangents as the variables of a loop, the results of a branch or a tuple on a stack."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import IntEnum

from pir.autodiff.cotangents import Cotangent, gradient_type
from pir.autodiff.live_elements import constant_mask, spread
from pir.core.types import BOOL, TensorType
from pir.core.value import Value


class MaskForm(IntEnum):
    """Each form can hold a mask of the forms before it."""

    NONE = 0
    SCALAR = 1
    WHOLE = 2

    @classmethod
    def of(cls, cotangent: Cotangent) -> MaskForm:
        live = cotangent.live
        return cls.NONE if live is None else cls.WHOLE if live.ndim else cls.SCALAR


class Packing:
    """The gradient of each of `primals`, then the masks of those that have one."""

    def __init__(self, primals: Sequence[TensorType], forms: Iterable[MaskForm] = ()) -> None:
        self._primals = primals
        self.forms = list(forms) or [MaskForm.NONE] * len(primals)

    def widen(self, cotangents: Sequence[Cotangent]) -> bool:
        """Make room for the masks of `cotangents`, and say whether there was none."""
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
