"""Liveness, aliasing and the reuse of buffers."""
