"""Checks a whole program. xDSL's own verifier ignores dominance and prints the whole module."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import SSAValue

from pir.core.diagnostics.errors import Error
from pir.core.ir.traits import Trait
from pir.core.operation import Op, ops_of
from pir.core.support.gc_pause import gc_paused


@gc_paused()
def verify_ops(ops: Sequence[Op]) -> None:
    """Verify the top level of a program, or as much of it as has been built."""
    _verify(ops, (), set())


def _verify(ops: Sequence[Op], args: Sequence[SSAValue], visible: set[SSAValue]) -> None:
    defined = list(args)
    visible.update(defined)
    for op in ops:
        if not isinstance(op, Op):
            raise Error("this is not one of pir's ops").at(op)
        try:
            _verify_structure(op, visible)
            op.definition.verify(op)
        except Error as error:
            raise error.at(op) from None
        except (TypeError, ValueError, IndexError, KeyError, AttributeError) as error:
            # Type rules expect attributes of the right kind, which text need not hold.
            raise Error(f"its operands or attributes are malformed: {error}").at(op) from None
        for inner in op.blocks:
            _verify(ops_of(inner), inner.args, visible)
        defined += op.results
        visible.update(op.results)
    visible.difference_update(defined)


def _verify_structure(op: Op, visible: set[SSAValue]) -> None:
    for position, operand in enumerate(op.operands):
        if operand not in visible:
            raise Error(
                f"operand {position} is not defined on every path to this op",
                hint="an op can use the values above it, in its own block or one around that",
            )
    if op.has(Trait.TERMINATOR) and op.next_op is not None:
        raise Error("it must be the last op of its block")
    if len(op.regions) != op.definition.region_count:
        raise Error(f"it takes {op.definition.region_count} regions, not {len(op.regions)}")
    for block in op.blocks:
        last = block.last_op
        if not (isinstance(last, Op) and last.has(Trait.TERMINATOR)):
            raise Error("a region does not end in cf.yield", hint="finish it with cf.yield_([...])")
