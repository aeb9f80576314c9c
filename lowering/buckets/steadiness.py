"""What the versions of one function have in common, which the code of a bucket can build in."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass
from itertools import accumulate

from pir.core.ir.types import TensorType, tensor_type
from pir.core.operation import Op
from pir.core.program import Program
from pir.dialects import pd_op
from pir.dialects.pd_op.indexing.read_write import Index, Slice, Update
from pir.dialects.pd_op.indexing.subscript_encoding import entries
from pir.transforms.constants import is_constant


@dataclass(frozen=True)
class Offset:
    """A position along an axis as the program writes it, so perhaps counted from the end."""

    number: int


def steady_parts(programs: Collection[Program]) -> frozenset[Hashable]:
    """The sizes, offsets and constants that most of these programs have."""
    counts = Counter[Hashable]()
    for program in programs:
        counts.update({part for op in program.walk() for part in parts_of(op)})
    return frozenset(part for part, count in counts.items() if 2 * count > len(programs))


def parts_of(op: Op) -> Iterator[Hashable]:
    for kind in op.result_types:
        yield from kind.shape if isinstance(kind, TensorType) else ()
    yield from offsets_of(op)
    if is_constant(op.definition.semantics(op)):
        yield constant_key(op)


def constant_key(op: Op) -> Hashable:
    return op.attributes.get("values") or op.attributes["value"]


def offsets_of(op: Op) -> list[Offset]:
    """Where the parts start that `op` reads or writes."""
    definition, starts = op.definition.semantics(op), []
    if isinstance(definition, Index | Slice | Update):
        starts = [x.start if isinstance(x, slice) else x for x in entries(op.attrs["key"])]
    elif definition is pd_op.pad:
        starts = [before for before, _ in op.attrs["widths"]]
    elif definition is pd_op.roll:
        starts = [op.attrs["shift"]]
    elif definition is pd_op.concat:
        starts = list(accumulate(tensor_type(x).shape[op.attrs["axis"]] for x in op.inputs[:-1]))
    return [Offset(start) for start in starts if isinstance(start, int) and start]
