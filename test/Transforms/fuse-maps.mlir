// RUN: readkv-opt %s --readkv-fuse-maps | FileCheck %s --implicit-check-not=readkv.map

!matrix = tensor<4x8xf32>
!column = tensor<4x1xf32>
!row = tensor<1x8xf32>

// CHECK-LABEL: @into_its_only_user(
// CHECK: readkv.map [sum] (%arg0)
// CHECK-NEXT: ^bb0(%[[A:[^:]*]]: f32,
// CHECK-NEXT: %[[SIZE:.*]] = math.absf %[[A]]
// CHECK-NEXT: readkv.yield %[[SIZE]]
func.func @into_its_only_user(%x: !matrix) -> !column {
  %sizes = readkv.map [each] (%x) : (!matrix) -> !matrix {
  ^bb0(%a: f32, %r: i32, %c: i32):
    %size = math.absf %a : f32
    readkv.yield %size : f32
  }
  %sum = readkv.map [sum] (%sizes) : (!matrix) -> !column {
  ^bb0(%a: f32, %r: i32, %c: i32):
    readkv.yield %a : f32
  }
  return %sum : !column
}

// CHECK-LABEL: @reduction_yields_shared_result(
// CHECK: %[[BOTH:.*]]:2 = readkv.map [sum, each] (%arg0)
// CHECK: %[[SIZE:.*]] = math.absf
// CHECK-NEXT: readkv.yield %[[SIZE]], %[[SIZE]]
// CHECK: return %[[BOTH]]#1, %[[BOTH]]#0
func.func @reduction_yields_shared_result(%x: !matrix) -> (!matrix, !column) {
  %sizes = readkv.map [each] (%x) : (!matrix) -> !matrix {
  ^bb0(%a: f32, %r: i32, %c: i32):
    %size = math.absf %a : f32
    readkv.yield %size : f32
  }
  %second = readkv.map [sum] (%sizes) : (!matrix) -> !column {
  ^bb0(%a: f32, %r: i32, %c: i32):
    readkv.yield %a : f32
  }
  return %sizes, %second : !matrix, !column
}

// CHECK-LABEL: @shared_result_is_not_fused_into_elementwise_map(
// CHECK-COUNT-2: readkv.map
func.func @shared_result_is_not_fused_into_elementwise_map(%x: !matrix) -> (!matrix, !matrix) {
  %sizes = readkv.map [each] (%x) : (!matrix) -> !matrix {
  ^bb0(%a: f32, %r: i32, %c: i32):
    %size = math.absf %a : f32
    readkv.yield %size : f32
  }
  %second = readkv.map [each] (%sizes) : (!matrix) -> !matrix {
  ^bb0(%a: f32, %r: i32, %c: i32):
    readkv.yield %a : f32
  }
  return %sizes, %second : !matrix, !matrix
}

// CHECK-LABEL: @shared_result_is_not_fused_into_norm(
// CHECK-COUNT-2: readkv.map
func.func @shared_result_is_not_fused_into_norm(%x: !matrix) -> (!matrix, !row) {
  %sizes = readkv.map [each] (%x) : (!matrix) -> !matrix {
  ^bb0(%a: f32, %r: i32, %c: i32):
    %size = math.absf %a : f32
    readkv.yield %size : f32
  }
  %second = readkv.map [norm] (%sizes) : (!matrix) -> !row {
  ^bb0(%a: f32, %r: i32, %c: i32):
    readkv.yield %a : f32
  }
  return %sizes, %second : !matrix, !row
}

// The first would be computed again for each column of the second.
// CHECK-LABEL: @not_into_a_broadcast(
// CHECK-COUNT-2: readkv.map
func.func @not_into_a_broadcast(%x: !column) -> !matrix {
  %copy = readkv.map [each] (%x) : (!column) -> !column {
  ^bb0(%a: f32, %r: i32, %c: i32):
    readkv.yield %a : f32
  }
  %wide = readkv.map [each] (%copy) : (!column) -> !matrix {
  ^bb0(%a: f32, %r: i32, %c: i32):
    readkv.yield %a : f32
  }
  return %wide : !matrix
}

// The sum would no longer have an input that tells its number of columns.
// CHECK-LABEL: @not_if_a_reduction_would_lose_its_shape(
// CHECK-COUNT-2: readkv.map
func.func @not_if_a_reduction_would_lose_its_shape(%x: !column) -> !column {
  %wide = readkv.map [each] (%x) : (!column) -> !matrix {
  ^bb0(%a: f32, %r: i32, %c: i32):
    readkv.yield %a : f32
  }
  %sum = readkv.map [sum] (%wide) : (!matrix) -> !column {
  ^bb0(%a: f32, %r: i32, %c: i32):
    readkv.yield %a : f32
  }
  return %sum : !column
}
