"""Paddle's model.json, as plain records."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from pir.core.diagnostics.errors import Error
from pir.core.ir.types import DTYPES, DTYPES_BY_NAME, DYNAMIC, TensorType
from pir.core.ir.xdsl_adapter import MAX_NESTING
from pir.formats.disk import file_error

VERSION = 4  # that of Paddle 3.3
ABSENT = 0  # the id of an optional operand that is left out
#: What Python raises on a document with the wrong structure.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)

_DIALECTS = {"0": "builtin", "1": "pd_op", "2": "cf"}
_ELEMENTS = {**DTYPES_BY_NAME, "bool": np.dtype(bool)}
_DTYPES = {dtype.name: dtype for dtype in DTYPES} | {"Undefined(ALL_DTYPE)": None}
_NOT_FINITE = {"INF": math.inf, "-INF": -math.inf, "NaN": math.nan}
_IGNORED_ATTRS = (
    "struct_name",
    "place",
    "op_callstack",
    "op_namescope",
    "stop_gradient",
    "persistable",
)


@dataclass(frozen=True)
class UnsupportedType:
    """A type or a dtype that pir does not have."""

    name: str


@dataclass
class Block:
    #: The declared type of each argument, by id.
    args: dict[int, Any]
    nodes: list[Node]

    def walk(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for block in node.blocks:
                yield from block.walk()


@dataclass(eq=False)
class Node:
    """An op. A declared type is a `TensorType`, an `UnsupportedType`, or None if no tensor."""

    number: int
    name: str
    operands: list[int]
    results: dict[int, Any]
    attrs: dict[str, Any]
    blocks: list[Block]


def parse(text: str, path: Path) -> Block:
    try:
        root = json.loads(text)
    except json.JSONDecodeError as cause:
        where = f"{path}:{cause.lineno}:{cause.colno}"
        raise file_error(where, f"the JSON is truncated or damaged: {cause.msg}") from None
    except RecursionError:
        problem = f"the JSON is nested past the limit of {MAX_NESTING} regions"
        raise file_error(path, problem) from None
    except ValueError as cause:
        raise file_error(path, f"the JSON is damaged: {cause}") from None
    match root:
        case {"base_code": {"magic": "pir", "version": int(version)}} if version > VERSION:
            problem = f"Paddle's format version {version} is newer than {VERSION}, which pir reads"
            raise file_error(path, problem, hint="upgrade pir, or save the model with Paddle 3.3")
        case {"base_code": {"magic": "pir", "version": int()}, "program": {"regions": [region]}}:
            try:
                return _block(region, count(1), 0)
            except Error as cause:
                raise file_error(path, cause.message, hint=cause.hint) from None
            except MALFORMED as cause:
                raise file_error(path, f"the model is malformed: {explained(cause)}") from None
    raise file_error(path, "this JSON is not a model that Paddle saved")


def explained(cause: Exception) -> str:
    return f"{cause} is missing" if isinstance(cause, KeyError) else str(cause)


def _block(region: Any, numbers: Iterator[int], depth: int) -> Block:
    if depth > MAX_NESTING:
        raise Error(f"regions are nested past the limit of {MAX_NESTING}")
    (block,) = region["blocks"]
    args = {_id(arg["#"]): _type(arg["TT"]) for arg in block["args"]}
    return Block(args, [_node(op, numbers, depth) for op in block["ops"]])


def _node(op: Any, numbers: Iterator[int], depth: int) -> Node:
    number = next(numbers)
    if op["#"] == "p":
        attrs = {"name": str(op["A"][3]), "is_stored": bool(op["OA"][0]) if "OA" in op else True}
        return Node(number, "builtin.parameter", [], _results([op["O"]]), attrs, [])
    dialect, _, name = op["#"].partition(".")
    return Node(
        number,
        f"{_DIALECTS.get(dialect, dialect)}.{name}",
        [_id(operand["%"]) for operand in op["I"]],
        _results(op["O"]),
        {str(x["N"]): _attribute(x["AT"]) for x in op["A"] if x["N"] not in _IGNORED_ATTRS},
        [_block(region, numbers, depth + 1) for region in op.get("regions", ())],
    )


def _id(number: Any) -> int:
    if type(number) is not int:
        raise TypeError(f"{number!r:.40} is not the id of a value")
    return number


def _results(results: Any) -> dict[int, Any]:
    return {_id(result["%"]): _type(result["TT"]) for result in results}


def _type(kind: Any) -> TensorType | UnsupportedType | None:
    if kind["#"] in ("NULL", "0.t_vec", "1.t_dense_tensor_array"):
        return None
    if kind["#"] != "0.t_dtensor":
        return UnsupportedType(kind["#"].partition(".t_")[2])
    element = kind["D"][0]["#"].removeprefix("0.t_")
    shape = [max(size, DYNAMIC) for size in kind["D"][1]]  # Paddle multiplies -1 like any size
    return (
        TensorType(shape, _ELEMENTS[element]) if element in _ELEMENTS else UnsupportedType(element)
    )


def _attribute(attribute: Any) -> Any:
    if "VD" in attribute:
        return _NOT_FINITE[attribute["VD"]]
    tag, data = attribute["#"], attribute["D"]
    if tag == "0.a_array":
        return tuple(map(_attribute, data))
    if tag == "1.a_dtype":
        return _DTYPES.get(data, UnsupportedType(data))
    if tag == "1.a_scalar":  # a dtype's name, then the number
        return data[1]
    return tuple(data) if isinstance(data, list) else data


def stored_parameters(block: Block) -> dict[str, Any]:
    """The declared type of each parameter that the weights file holds."""
    nodes = (node for node in block.nodes if node.name == "builtin.parameter")
    return {
        node.attrs["name"]: kind
        for node in nodes
        if node.attrs.get("is_stored")
        for kind in node.results.values()
    }
