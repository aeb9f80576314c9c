"""The pattern language: describe a subgraph with terms, and build its replacement with ops."""

from pir.core.rewrite.greedy_driver import PatternSet
from pir.core.rewrite.pattern import Decline, Pattern, rewrite
from pir.core.rewrite.terms import Rest, Var, op
from pir.transforms.constants import Splat

__all__ = ["Decline", "Pattern", "PatternSet", "Rest", "Splat", "Var", "op", "rewrite"]
