"""Differential testing: random programs, run in every way there is, must give the same answers.

`recipes` draws and shrinks programs as plain data, `author` builds them from the `formulas` and
`structures`, `judge` compares the runs, and `fences` guards the memory of native code.
"""
