"""Functions of functions: `grad`, `vmap` and their relatives."""
