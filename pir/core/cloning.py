"""Building ops again at the insertion point, just as they are."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from xdsl.ir import SSAValue

from pir.core.building.builder import current_builder
from pir.core.building.value import Value
from pir.core.definition.inputs_outputs import Input
from pir.core.operation import Op, clone


class Cloner:
    """Maps each copied value to its copy, and any other value to itself."""

    def __init__(self, replaced: Iterable[tuple[SSAValue, Value]] = ()) -> None:
        self.values: dict[SSAValue, SSAValue] = {old: new.ssa for old, new in replaced}

    def __getitem__(self, value: Value | SSAValue) -> Value:
        ssa = value.ssa if isinstance(value, Value) else value
        return Value.of(self.values.get(ssa, ssa))

    def copy(self, ops: Sequence[Op]) -> list[Op]:
        """Inputs are not copied: they stand at the top level, where the copies can see them."""
        copied = (op for op in ops if not isinstance(op.definition, Input))
        copies = [clone(op, self.values) for op in copied]
        for copy in copies:
            current_builder().insert(copy)
        return copies
