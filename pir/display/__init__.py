"""Inspecting programs and runs. Libraries for highlighting and layout load on first use."""

from pir.display import reports
from pir.display.dataflow import graph
from pir.display.explanation import explain
from pir.display.profiling import profile
from pir.display.showing import show

__all__ = ["explain", "graph", "profile", "show"]
