"""Every use of xDSL's private fields. Check this file when the pinned version of xDSL changes.

Each stands in for a public method that is slow, mangles names or does not exist.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any, cast

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Attribute, Block, BlockArgument, Operation, OpResult, SSAValue, SSAValues, Use
from xdsl.parser import BaseParser, ParserState
from xdsl.utils.lexer import Input
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken

from pir.core.ir.types import VectorType

if TYPE_CHECKING:
    from pir.core.operation import Op

MAX_NESTING = 64  # of regions; passes recurse into them, and Python's stack is finite
_MANY_OPERANDS = 64


class _OperandsAfterEdits:
    """Makes an op's tuple of operands anew when it is read after `set_operand` has dropped it."""

    def __get__(self, op: BaseOp, owner: type) -> SSAValues:
        operands = op._operands = SSAValues(op._edited)
        return operands


class BaseOp(Operation):
    _edited: Any = ()
    _operands = cast(SSAValues, _OperandsAfterEdits())

    @property
    def inputs(self) -> Sequence[SSAValue]:
        """The operands, with a list made by `builtin.combine` replaced by its items."""
        operands = self._operands
        if len(operands) == 1 and isinstance(operands[0].type, VectorType):
            return cast(BaseOp, operands[0].owner)._operands
        return operands


def new_op(
    kind: type[Op],
    operands: Iterable[SSAValue],
    result_types: Iterable[Attribute],
    attributes: dict[str, Attribute],
    location: LocationAttr,
) -> Op:
    """`kind.create`, in half the time. What is not set here has its default in the class."""
    op = kind.__new__(kind)
    op._operands = values = SSAValues(operands)
    op._operand_uses = uses = tuple([Use(op, k) for k in range(len(values))])
    for value, use in zip(values, uses):
        value.add_use(use)
    op.results = SSAValues([OpResult(x, op, k) for k, x in enumerate(result_types)])
    op.properties, op.attributes, op.location = {}, attributes, location
    return op


def set_operand(op: BaseOp, position: int, value: SSAValue) -> None:
    """xDSL copies all the operands to set one, which takes quadratic time on an op with many."""
    if len(op._operand_uses) < _MANY_OPERANDS:
        op.operands[position] = value
        return
    if "_operands" in vars(op):
        op._edited = list(vars(op).pop("_operands"))
    use = op._operand_uses[position]
    op._edited[position].remove_use(use)
    value.add_use(use)
    op._edited[position] = value


def ops_of(block: Block) -> list[Op]:
    """The block's ops, as a list that stays valid while the block is rewritten."""
    ops, op = [], cast(Any, block.first_op)
    while op is not None:  # much quicker than xDSL's iterator
        ops.append(op)
        op = op._next_op
    return ops


def set_arguments(block: Block, arguments: Iterable[BlockArgument]) -> None:
    block._args = tuple(arguments)


def set_type(value: SSAValue, kind: Attribute) -> None:
    value._type = kind


def set_name(value: SSAValue, name: str | None) -> None:
    """xDSL's setter would turn `w_0` and `w_1` both into `w`, and refuses a number."""
    value._name = name


def suggest_name(value: SSAValue, name: str | None) -> None:
    """Have `value` print as `%name`, if MLIR allows that name."""
    if name and re.fullmatch(r"[A-Za-z_][\w.]*", name, re.ASCII):
        set_name(value, name)


def linked_nodes(op: Operation) -> Iterator[Any]:
    """xDSL links these to each other through their fields, and keeps no structure elsewhere."""
    yield from (op, *op.results, *op._operand_uses)
    for region in op.regions:
        yield from (region, region.block, *region.block.args)


def copy_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Of a linked node. Two fields of an op are changed in place, and all others only replaced."""
    return fields | {
        name: copy(fields[name]) for name in ("attributes", "_edited") if name in fields
    }


class _Lexer(MLIRLexer):
    # xDSL's pattern takes exponential time over a string that is never closed.
    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\["nt\\]|\\[0-9A-Fa-f]{2})*+"')


class TokenParser(BaseParser):
    """xDSL's base parser, with public names for its access to tokens."""

    parse_token = BaseParser._parse_token
    parse_optional_token = BaseParser._parse_optional_token
    parse_optional_token_in = BaseParser._parse_optional_token_in
    resume_from = BaseParser._resume_from

    def start(self, text: str, filename: str) -> None:
        """Reads the first token, and so may raise."""
        super().__init__(ParserState(_Lexer(Input(text, filename))))

    @property
    def token(self) -> MLIRToken:
        return self._current_token


def adopt_result(op: Operation, result: OpResult) -> None:
    """Make the result of another op, which is about to be erased, the only one of `op`."""
    result.op, result.index, op.results = op, 0, SSAValues((result,))
