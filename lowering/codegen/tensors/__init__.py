"""Tensors in generated code, their memory, and loops over them."""
