"""LLVM IR for a native region. docs/native-code.md has the map of these files."""
