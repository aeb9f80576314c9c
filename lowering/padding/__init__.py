"""Tensors with more room than real elements. Padding ends an axis, and may hold anything."""
