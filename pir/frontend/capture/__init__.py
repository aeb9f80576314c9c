"""Tracing a Python function into a program."""
