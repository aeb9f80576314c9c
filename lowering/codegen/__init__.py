"""LLVM IR for a native region. docs/architecture.md has the map of these files."""
