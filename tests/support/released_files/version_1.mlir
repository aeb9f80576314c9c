builtin.module {
  %x = pd_op.data() {name = "x", shape = [-1, 5], dtype = f64} : tensor<?x5xf64>
  %n = pd_op.data() {name = "n", shape = [], dtype = i64} : tensor<i64>
  %0 = builtin.parameter() {name = "权重", value = dense_resource<blob0> : tensor<5x5xf64>} : tensor<5x5xf64>
  %1 = pd_op.full() {shape = [], value = 0, dtype = i64} : tensor<i64>
  %2 = pd_op.greater_than(%n, %1) : tensor<i1>
  %3, %4, %5 = cf.stack_create() : !cf.stack, !cf.inlet, !cf.outlet
  %6, %7 = pd_op.while(%2, %n, %x) : tensor<i64>, tensor<?x5xf64> {
  ^bb0(%arg0: tensor<i64>, %arg1: tensor<?x5xf64>):
    %8 = pd_op.full() {shape = [], value = 1, dtype = i64} : tensor<i64>
    %9 = pd_op.greater_than(%arg0, %8) : tensor<i1>
    %10 = pd_op.full() {shape = [], value = 1, dtype = i64} : tensor<i64>
    %11 = pd_op.subtract(%arg0, %10) : tensor<i64>
    %12 = pd_op.matmul(%arg1, %0) : tensor<?x5xf64>
    %13 = pd_op.tanh(%12) : tensor<?x5xf64>
    cf.tuple_push(%4, %arg1, %13)
    cf.yield(%9, %11, %13)
  }
  %14 = pd_op.slice(%7) {key = ":, 1:"} : tensor<?x4xf64>
  %15 = pd_op.sum(%14) {axis = [0, 1], keepdims = false} : tensor<f64>
  pd_op.fetch(%15) {name = "loss"}
  %16 = pd_op.full() {shape = [], value = 1.0, dtype = f64} : tensor<f64>
  %17 = pd_op.sum_grad(%14, %16) {axis = [0, 1], keepdims = false, wrt = [0]} : tensor<?x4xf64>
  %18 = pd_op.slice_grad(%7, %17) {key = ":, 1:", wrt = [0]} : tensor<?x5xf64>
  %19 = pd_op.full() {shape = [5, 5], value = 0.0, dtype = f64} : tensor<5x5xf64>
  %20 = cf.has_elements(%3) : tensor<1xi1>
  %21, %22 = pd_op.while(%20, %18, %19) : tensor<?x5xf64>, tensor<5x5xf64> {
  ^bb0(%arg2: tensor<?x5xf64>, %arg3: tensor<5x5xf64>):
    %23, %24 = cf.tuple_pop(%5) : tensor<?x5xf64>, tensor<?x5xf64>
    %25 = pd_op.tanh_grad(%24, %arg2) {wrt = [0]} : tensor<?x5xf64>
    %26, %27 = pd_op.matmul_grad(%23, %0, %25) {wrt = [0, 1]} : tensor<?x5xf64>, tensor<5x5xf64>
    %28 = pd_op.add_n(%arg3, %27) : tensor<5x5xf64>
    %29 = cf.has_elements(%3) : tensor<1xi1>
    cf.yield(%29, %26, %28)
  }
  pd_op.fetch(%22) {name = "slope"}
}
{-# dialect_resources: {builtin: {
  blob0: "0x40000000000000000000E0BF713D0AD7A370DDBFE17A14AE47E1DABF52B81E85EB51D8BFC2F5285C8FC2D5BF333333333333D3BFA4703D0AD7A3D0BF285C8FC2F528CCBF0AD7A3703D0AC7BFEC51B81E85EBC1BF989999999999B9BFB81E85EB51B8AEBF8014AE47E17A94BF8014AE47E17A943FC01E85EB51B8AE3F989999999999B93FEC51B81E85EBC13F0CD7A3703D0AC73F285C8FC2F528CC3FA4703D0AD7A3D03F343333333333D33FC2F5285C8FC2D53F52B81E85EB51D83FE27A14AE47E1DA3F703D0AD7A370DD3F"
}} #-}
