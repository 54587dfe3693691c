// Kernels that would crash LLVM or the launch are rejected on both targets.
// RUN: readkv-opt %s --split-input-file --verify-diagnostics --readkv-pipeline=target=host
// RUN: readkv-opt %s --split-input-file --verify-diagnostics --readkv-pipeline=target=sm_90

// expected-error @below {{the kernel has no effect}}
module {
  func.func @stores_nothing(%array: memref<4x8xf32>) {
    %one = arith.constant 1 : index
    readkv.rows (%one) max_tokens %one {
    ^bb0(%work_item: i32):
      %x = readkv.load %array[%work_item, %work_item] along [0, 1] : memref<4x8xf32> -> tensor<4x8xf32>
    }
    return
  }
}

// -----

func.func @dimension_beyond_the_rank(%array: memref<?x?xf32>) {
  %seven = arith.constant 7 : index
  // expected-error @below {{expects a constant dimension that its memref has}}
  %size = memref.dim %array, %seven : memref<?x?xf32>
  return
}

// -----

func.func @integer_that_needs_a_library() {
  %x = readkv.map [each] () : () -> tensor<1x8xf32> {
  ^bb0(%row: i32, %column: i32):
    // expected-error @below {{cannot be used in a map}}
    %wide = arith.extsi %row : i32 to i128
    %number = arith.sitofp %wide : i128 to f32
    readkv.yield %number : f32
  }
  return
}

// -----

func.func @function_that_needs_a_library(%double: f64) {
  %x = readkv.map [each] () : () -> tensor<1x8xf32> {
  ^bb0(%row: i32, %column: i32):
    // expected-error @below {{cannot be used in a map}}
    %tanh = math.tanh %double : f64
    %number = arith.truncf %tanh : f64 to f32
    readkv.yield %number : f32
  }
  return
}

// -----

func.func @non_constant_divisor(%divisors: tensor<1x3xi32>) {
  %x = readkv.map [each] (%divisors) : (tensor<1x3xi32>) -> tensor<1x3xi32> {
  ^bb0(%divisor: i32, %row: i32, %column: i32):
    // expected-error @below {{cannot be used in a map}}
    %quotient = arith.divsi %row, %divisor : i32
    readkv.yield %quotient : i32
  }
  return
}
