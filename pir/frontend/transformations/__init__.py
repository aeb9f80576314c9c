"""Function transformations: `grad`, `vmap` and their relatives."""
