// RUN: pir opt -p cse %s | filecheck %s

%x = pd_op.data() {name = "x", shape = [], dtype = f32} : tensor<f32>
%test = pd_op.data() {name = "test", shape = [], dtype = i1} : tensor<i1>

// A branch uses what was computed above it.
// CHECK:      %above = pd_op.exp(%x)
// CHECK-NEXT: pd_op.if(%test)
// CHECK-NEXT:   cf.yield(%above)
%above = pd_op.exp(%x) : tensor<f32>
%chosen = pd_op.if(%test) : tensor<f32> {
  %again = pd_op.exp(%x) : tensor<f32>
  cf.yield(%again)
} else {
  %inside = pd_op.sin(%x) : tensor<f32>
  cf.yield(%inside)
}

// What a branch computes is not there after it.
// CHECK: %inside = pd_op.sin(%x)
// CHECK: %below = pd_op.sin(%x)
%below = pd_op.sin(%x) : tensor<f32>

// Zeros of different signs are different constants.
// CHECK: value = 0.0
// CHECK: value = -0.0
%plus = pd_op.full() {shape = [], value = 0.0, dtype = f32} : tensor<f32>
%minus = pd_op.full() {shape = [], value = -0.0, dtype = f32} : tensor<f32>
