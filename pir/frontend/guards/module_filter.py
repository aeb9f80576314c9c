"""Which code is the user's, whose globals may change between calls, and which is a library's."""

from __future__ import annotations

import os
import sys
import sysconfig
from types import FunctionType, ModuleType
from typing import Any

from pir.core.definition import OpDef

_STANDARD = sysconfig.get_path("stdlib")
_INSTALLED = frozenset({"site-packages", "dist-packages"})


def package_of(module_name: Any) -> str:
    return module_name.partition(".")[0] if isinstance(module_name, str) else ""


class ModuleFilter:
    """An installed package is a library, unless it is written with pir or holds the function."""

    def __init__(self, module_of_function: str | None) -> None:
        self._users = {package_of(module_of_function), "__main__"}
        self._libraries: set[str | None] = set()

    def is_users(self, module_name: str | None) -> bool:
        package = package_of(module_name)
        if package in ("pir", "numpy") or package in sys.builtin_module_names:
            return False
        if package not in self._users and module_name not in self._libraries:
            module = sys.modules.get(module_name or "")
            if not _is_installed(module) or _imports_pir(module):
                self._users.add(package)
            else:
                self._libraries.add(module_name)
        return package in self._users


def _is_installed(module: ModuleType | None) -> bool:
    path = getattr(module, "__file__", None) or ""
    return path.startswith(_STANDARD) or not _INSTALLED.isdisjoint(path.split(os.sep))


def _imports_pir(module: ModuleType | None) -> bool:
    members = list(vars(module).values())
    names = [x.__name__ for x in members if type(x) is ModuleType]
    names += [x.__module__ for x in members if issubclass(type(x), FunctionType | OpDef)]
    return "pir" in map(package_of, names)


def is_exported(value: Any) -> bool:
    """Whether `value` is a callable that a module offers under its name, as NumPy does `exp`."""
    if not callable(value):
        return False
    name, module = (str(getattr(value, key, None)) for key in ("__name__", "__module__"))
    return getattr(sys.modules.get(module), name, None) is value
