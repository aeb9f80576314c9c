"""Derivatives of programs, as more ops in the same program."""

from pir.autodiff.backward import append_backward

__all__ = ["append_backward"]
