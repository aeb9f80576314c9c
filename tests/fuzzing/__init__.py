"""Differential testing: random programs, run in every way there is, must give the same answers.

`recipes` draws and shrinks programs as plain data, `program_generator` builds them from the
`op_steps` and `region_steps`, `oracle` compares the runs, and `guard_pages` guards the memory of
native code. `file_mutation` is a second fuzzer, which damages saved files.
"""
