"""Reads the text that `pir.core.text.printer` writes, on xDSL's MLIR lexer."""

from __future__ import annotations

import bisect
import math
import re
import struct
from collections import ChainMap
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
from xdsl.dialects.builtin import FileLineColLoc, LocationAttr, ModuleOp
from xdsl.ir import Attribute, Block, BlockArgument, Region, SSAValue
from xdsl.utils.exceptions import ParseError
from xdsl.utils.mlir_lexer import MLIRTokenKind as Kind
from xdsl.utils.mlir_lexer import StringLiteral

from pir.core.diagnostics.errors import Error
from pir.core.diagnostics.location import derivative_location, describe, file_location
from pir.core.ir.attributes import Literal, freeze
from pir.core.ir.registry import RETIRED, lookup
from pir.core.ir.types import (
    DTYPES_BY_NAME,
    DYNAMIC,
    UINT64,
    Array,
    HandleType,
    TensorType,
    VectorType,
)
from pir.core.ir.xdsl_adapter import MAX_NESTING, TokenParser, suggest_name

if TYPE_CHECKING:
    from pir.core.operation import Op

T = TypeVar("T")
# Gives the array that `dense_resource<name> : type` stands for.
Resource: TypeAlias = Callable[[str, TensorType], Array]

_STRINGS = Kind.STRING_LIT, Kind.BYTES_LIT
_WORDS = {"none": None, "true": True, "false": False, "nan": math.nan, "inf": math.inf}
_DTYPE = re.compile(r"complex<\w+>|\w+")
_TENSOR = re.compile(r"tensor\s*<\s*((?:(?:\d+|\?)\s*x\s*)*)(complex<\w+>|\w+)\s*>", re.ASCII)
# For each kind of dtype, how NumPy may read its numbers.
_WRITTEN_AS = {"b": "bi", "i": "bi", "u": "biu", "f": "bif", "c": "bifc"}
_BLOB = re.compile(r'(\w++)\s*:\s*"0x[0-9A-Fa-f]{8}([0-9A-Fa-f]*+)"')
_RESOURCES = re.compile(r"^[ \t]*+\{-#", re.MULTILINE)


class _Parser(TokenParser):
    def __init__(self, text: str, filename: str, resource: Resource | None) -> None:
        self.text, *resources = _RESOURCES.split(text, maxsplit=1)
        self.filename = filename
        self.blobs = dict(_BLOB.findall("".join(resources)))
        self.resource = cache(resource or self.blob)
        self.line_starts = [0, *(match.end() for match in re.finditer("\n", self.text))]
        self.values: ChainMap[str, SSAValue] = ChainMap()

    def module(self) -> ModuleOp:
        self.start(self.text, self.filename)
        module = ModuleOp([])
        wrapped = self.parse_optional_keyword_in(("builtin.module", "module"))
        if wrapped:
            self.parse_punctuation("{")
        self.ops(module.body.block)
        if wrapped:
            self.parse_punctuation("}")
        self.parse_token(Kind.EOF, "expected an op, or the end of the text")
        return module

    def location(self, position: int) -> FileLineColLoc:
        line = bisect.bisect_right(self.line_starts, position)
        return file_location(self.filename, line, position - self.line_starts[line - 1] + 1)

    def listed(self, delimiter: str, item: Callable[[], T]) -> list[T]:
        return self.parse_comma_separated_list(self.Delimiter[delimiter], item)

    def ops(self, block: Block) -> None:
        while self.token.kind in (Kind.PERCENT_IDENT, Kind.BARE_IDENT):
            if self.parse_optional_keyword_in(RETIRED):
                self.listed("PAREN", self.operand)
                self.stated_location()
            else:
                block.add_op(self.op())

    def op(self) -> Op:
        start, names = self.pos, []
        if self.token.kind is Kind.PERCENT_IDENT:
            names = self.listed("NONE", self.value_name)
            self.parse_punctuation("=")
        definition = lookup(self.parse_identifier(context_msg=" to name the op"))
        operands = self.listed("PAREN", self.operand)
        attrs: list[tuple[str, Literal]] = []
        if self.parse_optional_keyword("attributes") or (
            self.token.kind is Kind.L_BRACE and not definition.region_count
        ):
            attrs = self.listed("BRACES", self.attribute)
        types = self.listed("NONE", self.type) if self.parse_optional_punctuation(":") else []
        if len(types) != len(names):
            self.raise_error(f"the op names {len(names)} results but has {len(types)} types", start)
        if len(dict(attrs)) != len(attrs):
            self.raise_error("an attribute is given twice", start)
        regions = [self.region(position) for position in range(definition.region_count)]
        op = definition.op_class.create(
            operands=operands,
            result_types=types,
            attributes=dict(attrs),
            regions=regions,
            location=self.stated_location() or self.location(start),
        )
        for name, result in zip(names, op.results):
            self.define(name, result, start)
        return op

    def region(self, position: int) -> Region:
        if position:
            self.parse_keyword("else")
        self.parse_punctuation("{")
        if len(self.values.maps) > MAX_NESTING:
            self.raise_error(f"regions are nested past the limit of {MAX_NESTING}")
        self.values = self.values.new_child()
        arguments = []
        if self.parse_optional_token(Kind.CARET_IDENT):
            arguments = self.listed("PAREN", self.block_argument)
            self.parse_punctuation(":")
        block = Block(arg_types=[kind for _, _, kind in arguments])
        for (start, name, _), argument in zip(arguments, block.args):
            self.define(name, argument, start)
        self.ops(block)
        self.parse_punctuation("}")
        self.values = self.values.parents
        return Region(block)

    def block_argument(self) -> tuple[int, str, Attribute]:
        start, name = self.pos, self.value_name()
        self.parse_punctuation(":")
        return start, name, self.type()

    def stated_location(self) -> LocationAttr | None:
        if not self.parse_optional_keyword("loc"):
            return None
        with self.in_parens():
            text = self.string()
            if self.token.kind is not Kind.L_PAREN:
                return self.place_in(text)
            with self.in_parens():
                return derivative_location(text, self.place_in(self.string()))

    def place_in(self, filename: str) -> FileLineColLoc:
        numbers = []
        for _ in range(2):
            self.parse_punctuation(":")
            numbers.append(self.parse_integer(allow_boolean=False, allow_negative=False))
        return file_location(filename, *numbers)

    def value_name(self) -> str:
        return self.parse_token(Kind.PERCENT_IDENT, "expected a value, such as %0").text

    def define(self, name: str, value: SSAValue, position: int) -> None:
        if name in self.values:
            self.raise_error(f"{name} is defined twice", position)
        self.values[name] = value
        if not (isinstance(value, BlockArgument) and re.fullmatch(r"%arg\d+", name)):
            suggest_name(value, name[1:])

    def operand(self) -> SSAValue:
        start, name = self.pos, self.value_name()
        if name not in self.values:
            self.raise_error(f"{name} is not defined above, in this block or one around it", start)
        return self.values[name]

    def type(self) -> Attribute:
        if handle := self.parse_optional_token(Kind.EXCLAMATION_IDENT):
            return HandleType(handle.text[1:])
        if self.parse_optional_keyword("tuple"):
            return VectorType(tuple(self.listed("ANGLE", self.tensor_type)))
        return self.tensor_type()

    def tensor_type(self) -> TensorType:
        match = _TENSOR.match(self.text, self.pos)
        if match is None or match[2] not in DTYPES_BY_NAME:
            self.raise_error(f"expected a type like tensor<?x3xf32>, of {'/'.join(DTYPES_BY_NAME)}")
        sizes = [DYNAMIC if "?" in size else int(size) for size in match[1].split("x")[:-1]]
        parsed = TensorType(sizes, DTYPES_BY_NAME[match[2]])
        self.resume_from(match.end())
        return parsed

    def attribute(self) -> tuple[str, Literal]:
        if self.token.kind in _STRINGS:
            name = self.string()
        else:
            name = self.parse_identifier(context_msg=" to name the attribute")
        self.parse_punctuation("=")
        return name, Literal(freeze(self.literal()))

    def literal(self, depth: int = 0) -> Any:
        token = self.token
        if depth > MAX_NESTING:
            self.raise_error(f"lists are nested past the limit of {MAX_NESTING}")
        if token.kind is Kind.L_SQUARE:
            return self.listed("SQUARE", lambda: self.literal(depth + 1))
        if token.kind is Kind.L_PAREN:
            parts = self.listed("PAREN", lambda: self.literal(depth + 1))
            if len(parts) != 2 or not all(type(part) in (int, float) for part in parts):
                self.raise_error("a complex number is a pair of numbers, such as (1.0, -2.0)")
            return complex(*parts)
        if token.kind in _STRINGS:
            return self.string()
        if word := self.parse_optional_keyword_in(_WORDS):
            return _WORDS[word]
        if (match := _DTYPE.match(self.text, self.pos)) and match[0] in DTYPES_BY_NAME:
            self.resume_from(match.end())
            return DTYPES_BY_NAME[match[0]]
        if word := self.parse_optional_keyword_in(("dense", "dense_resource")):
            return self.array(word, depth)
        sign = -1 if self.parse_optional_punctuation("-") else 1
        if self.parse_optional_keyword("inf"):
            return sign * math.inf
        number = self.expect(self.parse_optional_number, "expected an attribute's value")
        if token.text.startswith("0x") and self.parse_optional_punctuation(":"):
            self.parse_keyword("f64")
            return struct.unpack(">d", int(number).to_bytes(8))[0]
        return sign * number

    def string(self) -> str:
        token = self.parse_optional_token_in(_STRINGS)
        if token is None:
            self.raise_error("expected a string")
        return StringLiteral.from_span(token.span).bytes_contents.decode(errors="surrogatepass")

    def array(self, form: str, depth: int) -> Array:
        with self.in_angle_brackets():
            contents = self.literal(depth + 1) if form == "dense" else self.parse_identifier()
        self.parse_punctuation(":")
        declared = self.tensor_type()
        if form == "dense":
            return _listed_out(contents, declared)
        return self.resource(contents, declared)

    def blob(self, name: str, declared: TensorType) -> Array:
        if name not in self.blobs:
            raise Error(f"the text has no resource {name}", hint="parse all of str(program)")
        return _shaped(np.frombuffer(bytes.fromhex(self.blobs[name]), declared.dtype), declared)


def _listed_out(numbers: Any, declared: TensorType) -> Array:
    """The numbers may come in one flat list. NumPy would round them, or read a string, unasked."""
    written = np.array(numbers)
    if declared.dtype == UINT64 and {*map(type, np.array(numbers, object).flat)} == {int}:
        written = np.array(numbers, UINT64)  # or NumPy would take [1, 2**63] for floats
    if written.size and written.dtype.kind not in _WRITTEN_AS[declared.dtype.kind]:
        raise Error(f"a {declared} cannot hold {numbers!r:.60}")
    if written.ndim > 1 and written.shape != declared.shape:
        raise Error(f"lists of shape {list(written.shape)} do not make a {declared}")
    return _shaped(np.array(numbers, declared.dtype), declared)


def _shaped(flat: Array, declared: TensorType) -> Array:
    if flat.size != declared.size:
        raise Error(f"{flat.size} elements do not make a {declared}")
    return freeze(flat.reshape(declared.shape))  # type: ignore[no-any-return]


def parse_unverified(text: str, filename: str, resource: Resource | None = None) -> ModuleOp:
    parser = _Parser(text.removeprefix("\ufeff"), filename, resource)
    try:
        return parser.module()
    except (ParseError, Error, ValueError, TypeError, OverflowError) as cause:
        if isinstance(cause, ParseError):
            error, position = Error(cause.msg), cause.span.start
        else:
            error, position = cause if isinstance(cause, Error) else Error(str(cause)), parser.pos
        error.where = describe(parser.location(position))
        raise error from None
