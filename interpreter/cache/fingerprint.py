"""Keys for compiled code, from the contents of a program."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable

import numpy as np
from xdsl.ir import Block

from pir.core.ir.attributes import Labelled
from pir.core.ir.registry import DEFINITIONS
from pir.core.operation import walk
from pir.core.program import Program
from pir.core.text.printer import text_and_resources
from pir.lowering.kernels.registry import registry_version


def _digest(block: Block, locations: bool) -> bytes:
    text, arrays = text_and_resources(block, locations=locations)
    digest = hashlib.sha256(text.encode(errors="surrogatepass"))
    for array in arrays.values():  # the text has their sizes
        digest.update(np.ascontiguousarray(array).data)
    return digest.digest()


def fingerprint(program: Program, *, locations: bool) -> Hashable:
    """In one process, programs with the same one compile to the same code."""
    users_ops = frozenset(op.definition for op in program.walk() if not op.definition.is_built_in)
    # An effect may use an object of which the text has only a label, such as an exception.
    attrs = (x for op in program.walk() if op.definition.has_effect for x in op.attrs.values())
    attached = tuple(x.attached for x in attrs if isinstance(x, Labelled))
    return _digest(program.block, locations), users_ops, attached, registry_version()


def lasting_fingerprint(body: Block) -> Hashable | None:
    """In any process, native regions with the same one give the same LLVM IR.

    None if a user's op is in it or named by an attribute, since its rules may have changed.
    """
    ops = list(walk(body))
    labels = [x for op in ops for x in op.attrs.values() if isinstance(x, str)]
    names = {*labels, *(op.name for op in ops)}
    if not all(DEFINITIONS[name].is_built_in for name in names if name in DEFINITIONS):
        return None
    # A label with an object behind it, such as a meter, prints like one without.
    return _digest(body, locations=False), tuple(map(type, labels))
