"""Patterns and passes."""
