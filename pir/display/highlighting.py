"""Colours for pir's IR, LLVM IR and assembly, by Pygments."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any, ClassVar

from pygments import highlight
from pygments.formatters import TerminalFormatter
from pygments.lexer import Lexer, RegexLexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Generic, Keyword, Name, Number, String, Text


class IRLexer(RegexLexer):
    name = "pir"
    tokens: ClassVar[dict[str, list[Any]]] = {
        "root": [
            (r"^\+.*", Generic.Inserted),
            (r"^-.*", Generic.Deleted),
            (r"//.*|^@@.*", Comment),
            (r'"(\\.|[^"\\\n])*"', String),
            (r"%[\w.]+", Name.Variable),
            (r"tensor<[^>]*>|![\w.]+|\b(tuple|u?i\d+|f\d+)\b", Keyword.Type),
            (
                r"\b(pd_op\.(while|if)|cf\.\w+|pd_kernel\.jit_kernel|builtin\.module|else)\b",
                Keyword,
            ),
            (r"\^\w+", Keyword),
            (r"[A-Za-z_]\w*(\.\w+)+", Name.Function),
            (r"-?\b(\d[\w.]*(e[+-]\d+)?|inf|nan)\b|\b(true|false|none)\b", Number),
            (r"\w+|\s+|.", Text),
        ]
    }


# The classes of style.css. The first that matches a token's type applies.
_CLASSES: tuple[tuple[Any, str], ...] = (
    (Comment, "comment"),
    (String, "string"),
    (Number, "number"),
    (Keyword.Type, "type"),
    (Keyword, "keyword"),
    (Name.Variable, "value"),
    (Name.Function, "op"),
    (Name.Label, "keyword"),
)


@cache
def _lexer(language: str) -> Lexer:
    options = {"ensurenl": False, "stripnl": False}
    return IRLexer(**options) if language == "pir" else get_lexer_by_name(language, **options)


def classified(text: str, language: str) -> Iterator[tuple[str | None, str]]:
    """The tokens of one line, each with its class if it has one."""
    for kind, token in _lexer(language).get_tokens(text + "\n"):
        yield next((name for family, name in _CLASSES if kind in family), None), token.strip("\n")


def coloured(text: str) -> str:
    """IR or a diff of it, for a terminal."""
    return highlight(text, _lexer("pir"), TerminalFormatter())
