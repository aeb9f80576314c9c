"""Ops that make tensors or rearrange their elements."""
