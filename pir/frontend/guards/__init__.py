"""Telling whether a trace still stands for its function."""
