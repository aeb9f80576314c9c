"""The function level: Python functions traced into programs."""
