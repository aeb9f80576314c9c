"""From `pd_op` programs to `pd_kernel` programs, and from their native regions to LLVM IR."""
