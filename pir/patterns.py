"""The pattern language: describe a subgraph with terms, and build its replacement with ops."""

from pir.core.pattern import Decline, Pattern, rewrite
from pir.core.rewriting import PatternSet
from pir.core.terms import Rest, Var, op
from pir.transforms.constants import Splat

__all__ = ["Decline", "Pattern", "PatternSet", "Rest", "Splat", "Var", "op", "rewrite"]
