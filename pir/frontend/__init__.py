"""The front end: Python functions traced into programs."""
