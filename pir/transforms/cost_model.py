"""How much extra work and tape it is worth to replace a dynamic shape by a static one.

Work is counted in elements of a cheap op such as an add, as `OpDef.cost` does.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from pir.core.ir.interfaces import LoopLike
from pir.core.ir.types import tensor_type
from pir.core.operation import Op, ancestors
from pir.dialects import cf
from pir.dialects.pd_op.control.loops import constant_iterations

_ENTRY_BYTES = 1 << 10  # about what the Python objects take in an entry with dynamic shapes
_MAX_GROWTH = 1 << 26  # bytes, of one tape


class Budget(NamedTuple):
    #: The work that takes as long as dispatching one op of dynamic shape.
    per_op: int
    #: The assumed length of a tape whose loops have no constant bounds.
    entries: int

    def allows_growth(self, push: Op, others: Sequence[SSAValue], growth: int) -> bool:
        """Whether a tape entry that holds `others` may gain `growth` bytes. Doubling is free."""
        entry = map(tensor_type, set(others))
        held = _ENTRY_BYTES + sum(kind.nbytes for kind in entry if kind.is_static)
        filling = set(ancestors(push)).difference(ancestors(cf.stack_of(push)))
        iterations = [constant_iterations(op) for op in filling if op.implements(LoopLike)]
        entries = math.prod(filter(None, iterations)) * (self.entries if None in iterations else 1)
        return growth <= held or growth * entries <= _MAX_GROWTH


FOR_NATIVE_CODE = Budget(per_op=1 << 14, entries=1 << 12)
#: For `vmap` on CUDA, which would otherwise launch kernels for each batch element.
FOR_GPU = Budget(per_op=1 << 22, entries=1 << 6)
