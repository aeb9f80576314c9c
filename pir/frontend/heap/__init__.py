"""Functionalisation: what Python mutates, kept as SSA values while a function is traced."""
