"""Which code is a library's and so is not converted, and which of it may be called just once."""

from __future__ import annotations

import sys
import sysconfig
from functools import lru_cache
from types import FunctionType, ModuleType
from typing import Any

#: They compute on NumPy's own arrays, and give equal results for equal arguments.
_NUMERICAL = {"numpy", "scipy", "cupy", "cupyx", "pandas", "mpmath", "sympy"}
_OTHERS = {"pir", "xdsl", "torch", "jax", "paddle", "numba", "sklearn", "matplotlib", "IPython"}
_OTHERS |= {"tqdm", "mpi4py", "pytest", "_pytest"}
_PURE = _NUMERICAL | {
    "abc", "array", "bisect", "builtins", "cmath", "collections", "contextlib", "contextvars",
    "copy", "dataclasses", "decimal", "enum", "fractions", "functools", "heapq", "itertools",
    "math", "numbers", "operator", "pir", "re", "statistics", "string", "struct", "types", "typing",
    "weakref", "xdsl",
}  # fmt: skip
_IMPURE_MODULES = ("scipy.io", "scipy.datasets", "pandas.io")
_IMPURE_NAMES = {"open", "input", "breakpoint", "eval", "exec", "globals", "memmap", "tofile"}
_IMPURE_NAMES |= {"fromfile", "fromregex", "genfromtxt", "load", "loadtxt", "load_npz", "save_npz"}
_IMPURE_NAMES |= {"save", "savetxt", "savez", "savez_compressed", "to_csv"}


def module_of(thing: Any) -> str:
    """For a method, that of its object. A decorator may copy `__module__`, but not globals."""
    if isinstance(thing, FunctionType):
        return str(thing.__globals__.get("__name__"))
    if isinstance(thing, ModuleType):
        return thing.__name__
    return str((thing if isinstance(thing, type) else type(thing)).__module__)


def package_of(module: str) -> str:
    return module.partition(".")[0].removeprefix("_")  # `_operator` implements `operator`


@lru_cache(maxsize=1024)
def is_standard(module: str) -> bool:
    """A user's file may bear the name of a standard module."""
    path = getattr(sys.modules.get(module), "__file__", None)
    is_there = path is None or path.startswith(sysconfig.get_path("stdlib"))
    return module != "__main__" and module.partition(".")[0] in sys.stdlib_module_names and is_there


def is_library(module: str) -> bool:
    package = module.partition(".")[0]
    return package in _NUMERICAL or package in _OTHERS or is_standard(module)


def is_pure(module: str, name: str = "") -> bool:
    """Whether calls depend on their arguments alone, and change nothing else."""
    is_exception = module.startswith(_IMPURE_MODULES) or name in _IMPURE_NAMES
    return package_of(module) in _PURE and not is_exception
