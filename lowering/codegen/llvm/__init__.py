"""Writing LLVM IR: functions, vector values and affine indices."""
