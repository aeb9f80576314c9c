"""Running kernel programs."""

from pir.interpreter.compiled import compile
from pir.interpreter.core import InterpreterCore
from pir.interpreter.scope import Scope
from pir.interpreter.tape_limit import set_tape_limit

__all__ = ["InterpreterCore", "Scope", "compile", "set_tape_limit"]
