"""Einstein summation, as transposes and matrix products."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from pir.core.building.value import Tensor
from pir.core.definition.composite import Composite
from pir.core.diagnostics.errors import Error
from pir.core.ir.traits import Trait
from pir.core.ir.types import DYNAMIC
from pir.dialects.pd_op.indexing.read_write import index
from pir.dialects.pd_op.linalg.products import matmul
from pir.dialects.pd_op.reduction.reductions import sum
from pir.dialects.pd_op.shape.layout import check_sizes, reshape, squeeze, transpose, unsqueeze
from pir.dialects.pd_op.shape.ranges import coordinates
from pir.dialects.pd_op.support.promotion import promote
from pir.dialects.pd_op.support.shape_rules import broadcast_shapes, is_static

# A letter, or for an axis under an ellipsis its number from the right.
Label = str | int
_TERM = r"[A-Za-z]*(?:\.\.\.[A-Za-z]*)?"


class Labelled(NamedTuple):
    """A tensor with a label for each axis."""

    x: Tensor
    labels: list[Label]

    @property
    def sizes(self) -> dict[Label, int]:
        return dict(zip(self.labels, self.x.shape))

    def without(self, gone: Collection[Label]) -> tuple[list[int], list[Label]]:
        """The axes of these labels, and the other labels."""
        axes = [k for k, label in enumerate(self.labels) if label in gone]
        return axes, [label for label in self.labels if label not in gone]

    def summed_to(self, kept: Collection[Label]) -> Labelled:
        axes, labels = self.without(set(self.labels).difference(kept))
        return Labelled(sum(self.x, axes, dtype=self.x.dtype) if axes else self.x, labels)

    def arranged(self, order: Sequence[Label]) -> Tensor:
        """With its axes in `order`, and one of size 1 for each label that it lacks."""
        perm = [self.labels.index(label) for label in order if label in self.labels]
        x = self.x if perm == sorted(perm) else transpose(self.x, perm)
        missing = [k for k, label in enumerate(order) if label not in self.labels]
        return unsqueeze(x, missing) if missing else x

    def without_repeats(self) -> Labelled:
        """The diagonal, where a label comes more than once."""
        for label in self.labels:
            axes, others = self.without([label])
            if len(axes) > 1:
                problem = f"the axes that one operand labels {label} differ in size"
                x = transpose(self.x, [*axes, *self.without(others)[0]])
                turned = transpose(x, [*range(1, len(axes)), 0, *range(len(axes), x.ndim)])
                x = check_sizes(x, turned, range(len(axes)), problem)
                steps = reshape(coordinates(x, 0), -1)
                return Labelled(index(x, (steps,) * len(axes)), [label, *others]).without_repeats()
        return self


def _labels(term: str, ndim: int) -> list[Label]:
    before, dots, after = term.partition("...")
    unnamed = ndim - len(before + after)
    if unnamed < 0 or (unnamed and not dots):
        raise Error(f'"{term}" does not label the axes of an operand of rank {ndim}')
    return [*before, *range(-unnamed, 0), *after]


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[Labelled], list[Label]]:
    """The operands with their labels, and the labels of the result."""
    match = re.fullmatch(f"({_TERM}(?:,{_TERM})*)(?:->({_TERM}))?", equation.replace(" ", ""))
    if not match or match[1].count(",") + 1 != len(operands):
        raise Error(
            f'"{equation}" is not an equation for {len(operands)} operands',
            hint='write it like "bij,bjk->bik"',
        )
    terms = [Labelled(x, _labels(term, x.ndim)) for term, x in zip(match[1].split(","), operands)]
    given = _labels_of(terms)
    once = sorted(label for label in given if isinstance(label, str) and match[1].count(label) == 1)
    output = "".join(["...", *once]) if match[2] is None else match[2]
    unnamed = len([label for label in given if isinstance(label, int)])
    result = _labels(output, len(output.replace("...", "")) + unnamed)
    if len(set(result)) < len(result) or not given.issuperset(result):
        raise Error(f'the result "{output}" must use labels of the operands, each at most once')
    return terms, result


def _labels_of(terms: Iterable[Labelled]) -> set[Label]:
    return {label for term in terms for label in term.labels}


def _multiply(a: Labelled, b: Labelled, kept: Collection[Label]) -> Labelled:
    """The product of two terms, summed over the labels that are not `kept`."""
    a, b = a.summed_to({*kept, *b.labels}), b.summed_to({*kept, *a.labels})
    for label in set(a.labels) & set(b.labels):
        broadcast_shapes((a.sizes[label],), (b.sizes[label],))
    # A label that one side may broadcast is treated as a batch, and summed afterwards.
    inner = [k for k in a.labels if k not in kept and (a.sizes[k] == 1) == (b.sizes[k] == 1)]
    rows, columns = a.without(b.labels)[1], b.without(a.labels)[1]
    both = list(dict.fromkeys(a.labels + b.labels))
    if not inner:
        return Labelled(a.arranged(both) * b.arranged(both), both).summed_to(kept)
    if not is_static(a.x, b.x):  # only static axes can be merged into one
        rows, inner, columns = rows[-1:], inner[-1:], columns[-1:]
    batch = [label for label in both if label not in rows + inner + columns]
    product = matmul(_as_matrices(a, batch, rows, inner), _as_matrices(b, batch, inner, columns))
    if is_static(product):
        sizes = a.sizes | b.sizes
        product = reshape(product, (*product.shape[:-2], *(sizes[k] for k in rows + columns)))
    elif absent := [axis for axis, group in ((-2, rows), (-1, columns)) if not group]:
        product = squeeze(product, absent)
    return Labelled(product, batch + rows + columns).summed_to(kept)


def _as_matrices(
    term: Labelled, batch: list[Label], rows: list[Label], columns: list[Label]
) -> Tensor:
    x = term.arranged([*batch, *(rows or [""]), *(columns or [""])])
    if x.ndim == len(batch) + 2:
        return x
    merged = (math.prod(term.sizes[label] for label in group) for group in (rows, columns))
    return reshape(x, (*x.shape[: len(batch)], *merged))


def _cheapest_pair(terms: list[Labelled], result: list[Label]) -> tuple[int, int]:
    """Greedily, the two terms whose product has the fewest elements."""

    def size(pair: tuple[int, int]) -> int:
        needed = {*result, *_labels_of(term for k, term in enumerate(terms) if k not in pair)}
        sizes = terms[pair[0]].sizes | terms[pair[1]].sizes
        return math.prod(64 if n == DYNAMIC else n for k, n in sizes.items() if k in needed)

    return min(itertools.combinations(range(len(terms)), 2), key=size)


class Einsum(Composite):
    """`numpy.einsum(equation, *operands)`, with each pair of operands as one matrix product."""

    traits = {Trait.COMPLEX}

    def __call__(self, equation: str, *operands: Tensor) -> Tensor:
        if not isinstance(equation, str):
            raise Error("the equation comes first, as a string", hint='einsum("ij,j->i", a, x)')
        return self.build(*promote(*operands), equation=equation)

    def expand(self, *operands: Tensor, equation: str) -> Tensor:
        terms, result = _parse(equation, operands)
        terms = [term.without_repeats() for term in terms]
        while len(terms) > 1:
            first, second = _cheapest_pair(terms, result)
            b, a = terms.pop(second), terms.pop(first)
            terms.append(_multiply(a, b, {*result, *_labels_of(terms)}))
        return terms[0].summed_to(result).arranged(result)


einsum = Einsum("pd_op.einsum")
