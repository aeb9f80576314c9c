"""Having the code generator take ways that small programs on this processor would not."""

from contextlib import contextmanager
from functools import cache
from unittest.mock import patch

from pir.interpreter.cache.lru_cache import LruCache
from pir.interpreter.native import kernel, runtime
from pir.interpreter.native.target import Target, host
from pir.lowering.codegen.llvm import function


@cache
def avx2():
    return Target("haswell", "+sse2,+avx,+avx2,+fma,+f16c")


def targets():
    """This processor, and one with narrower vectors if it can run that code."""
    return [host(), avx2()] if host().vector_bytes == 64 else [host()]


@contextmanager
def compiling_for(target):
    """Inside, `jit` does not reuse what was compiled outside, nor the other way round."""
    with (
        patch("pir.frontend.jit._shared", LruCache(32)),
        patch.object(kernel, "host", lambda: target),
        patch.object(runtime, "host", lambda: target),
    ):
        yield


def in_fragments_of(lines):
    """Inside, code is cut up as that of a very long program is."""
    return patch.object(function, "_FRAGMENT_LINES", lines)
