// RUN: pir opt -p licm %s | filecheck %s

%x = pd_op.data() {name = "x", shape = [4], dtype = f32} : tensor<4xf32>
%i = pd_op.data() {name = "i", shape = [], dtype = i64} : tensor<i64>
%start = pd_op.data() {name = "start", shape = [], dtype = f32} : tensor<f32>
%enter = pd_op.data() {name = "enter", shape = [], dtype = i1} : tensor<i1>

// The invariant sum leaves the loop. The index may be out of range, so it stays.
// CHECK:      %limit = pd_op.sum(%x)
// CHECK-NEXT: pd_op.while
// CHECK:        %step = pd_op.index(%x, %i)
%end = pd_op.while(%enter, %start) : tensor<f32> {
^bb0(%total: tensor<f32>):
  %limit = pd_op.sum(%x) {axis = [0], keepdims = false} : tensor<f32>
  %step = pd_op.index(%x, %i) {key = "?"} : tensor<f32>
  %next = pd_op.add(%total, %step) : tensor<f32>
  %again = pd_op.less_than(%next, %limit) : tensor<i1>
  cf.yield(%again, %next)
}
pd_op.fetch(%end) {name = "end"}
