"""Types, attributes and the registry of ops, on top of xDSL."""
