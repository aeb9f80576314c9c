"""Module splitting: deals the functions of a long module out to several short ones.

Python runs its signal handlers only between calls into LLVM, so this is what lets Ctrl-C stop a
compilation. Nothing is inlined, so the code is the same.
"""

from __future__ import annotations

import re

_MODULE_BYTES = 1 << 19  # of text; LLVM takes about a quarter of a second for it
_FUNCTION = re.compile(r"^define (?:internal )?([^@]*(@[\w.]+).*) \{\n(?:.*\n)*?\}$", re.MULTILINE)
_SYMBOL = re.compile(r"@[\w.]+")
_VARIABLE = re.compile(r"^@\S+ = (?!external).*\bglobal\b", re.MULTILINE)


def split_module(text: str) -> list[str]:
    """Each part repeats all that is not a function, so a module with a variable stays whole."""
    if len(text) <= _MODULE_BYTES or _VARIABLE.search(rest := _FUNCTION.sub("", text)):
        return [text]
    functions = list(_FUNCTION.finditer(text))
    heads = {found[2]: found[1] for found in functions}
    parts: dict[int, dict[str, str]] = {}
    for found in functions:
        definition = found[0].replace("define internal ", "define hidden ", 1)
        parts.setdefault(found.start() // _MODULE_BYTES, {})[found[2]] = definition

    def module(own: dict[str, str]) -> str:
        used = dict.fromkeys(_SYMBOL.findall(definitions := "\n".join(own.values())))
        others = (f"declare hidden {heads[x]}" for x in used if x in heads and x not in own)
        return "\n".join([rest, *others, definitions])

    return list(map(module, parts.values()))
