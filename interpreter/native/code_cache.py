"""Generated code in the disk cache, keyed by its region, so that a hit skips the code generator.

Callbacks are closures, and are not saved. Code that calls back is generated again at that point,
from this process's ops, which is also how an error finds the user's current line.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from xdsl.ir import Block

from pir.interpreter.cache import disk
from pir.interpreter.cache.fingerprint import lasting_fingerprint
from pir.lowering.codegen.native_code import NativeCode


def cached_code(body: Block, settings: object, generate: Callable[[], NativeCode]) -> NativeCode:
    """`settings` are all that `generate` depends on besides `body`."""
    if not disk.is_on() or (key := lasting_fingerprint(body)) is None:
        return generate()
    return disk.cached((key, settings), generate, _saved)


def _saved(code: NativeCode) -> NativeCode | None:
    """None for code that points at anything in this process but read-only arrays."""
    is_bound = any(isinstance(x, int) or x.flags.writeable for x in code.imports.values())
    if is_bound or "inttoptr (" in code.llvm:
        return None
    # It speculates that its callbacks can be generated again.
    return replace(code, requests=[], speculates=code.speculates or bool(code.requests))
