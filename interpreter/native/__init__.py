"""Compiling, loading and calling native code."""
