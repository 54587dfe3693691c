// RUN: readkv-opt %s --split-input-file --verify-diagnostics

func.func @more_kinds_than_results(%x: tensor<4x8xf32>) {
  // expected-error @below {{expects one or more results and a kind for each, but got 1 and 2}}
  %result = readkv.map [each, sum] (%x) : (tensor<4x8xf32>) -> tensor<4x8xf32> {
  ^bb0(%a: f32, %r: i32, %c: i32):
    readkv.yield %a : f32
  }
  return
}

// -----

func.func @inputs_that_do_not_broadcast(%x: tensor<4x8xf32>, %y: tensor<2x8xf32>) {
  // expected-error @below {{expects an input of shape 4x8}}
  %result = readkv.map [each] (%x, %y) : (tensor<4x8xf32>, tensor<2x8xf32>) -> tensor<4x8xf32> {
  ^bb0(%a: f32, %b: f32, %r: i32, %c: i32):
    readkv.yield %a : f32
  }
  return
}

// -----

func.func @tokens_by_tokens(%x: tensor<?x1xf32>, %y: tensor<1x?xf32>) {
  // expected-error @below {{may have tokens along only one dimension}}
  %result = readkv.map [sum] (%x, %y) : (tensor<?x1xf32>, tensor<1x?xf32>) -> tensor<?x1xf32> {
  ^bb0(%a: f32, %b: f32, %r: i32, %c: i32):
    readkv.yield %a : f32
  }
  return
}

// -----

func.func @sum_of_integers(%x: tensor<4x8xf32>) {
  // expected-error @below {{reduces only float32}}
  %result = readkv.map [sum] (%x) : (tensor<4x8xf32>) -> tensor<4x1xi32> {
  ^bb0(%a: f32, %r: i32, %c: i32):
    readkv.yield %c : i32
  }
  return
}

// -----

func.func @norm_over_tokens(%x: tensor<?x8xf32>) {
  // expected-error @below {{takes a norm or a column sum as its only result, over at most 64 rows}}
  %result = readkv.map [norm] (%x) : (tensor<?x8xf32>) -> tensor<1x8xf32> {
  ^bb0(%a: f32, %r: i32, %c: i32):
    readkv.yield %a : f32
  }
  return
}

// -----

func.func @sum_that_keeps_its_columns(%x: tensor<4x8xf32>) {
  // expected-error @below {{expects a result of shape 4x1}}
  %result = readkv.map [sum] (%x) : (tensor<4x8xf32>) -> tensor<4x8xf32> {
  ^bb0(%a: f32, %r: i32, %c: i32):
    readkv.yield %a : f32
  }
  return
}

// -----

func.func @body_without_coordinates(%x: tensor<4x8xf32>) {
  // expected-error @below {{expects a body that takes 'f32', 'i32', 'i32'}}
  %result = readkv.map [each] (%x) : (tensor<4x8xf32>) -> tensor<4x8xf32> {
  ^bb0(%a: f32):
    readkv.yield %a : f32
  }
  return
}

// -----

func.func @yield_of_another_type(%x: tensor<4x8xf32>) {
  // expected-error @below {{expects a body that yields 'f32'}}
  %result = readkv.map [each] (%x) : (tensor<4x8xf32>) -> tensor<4x8xf32> {
  ^bb0(%a: f32, %r: i32, %c: i32):
    readkv.yield %c : i32
  }
  return
}

// -----

func.func @op_that_needs_a_library(%x: tensor<4x8xf32>) {
  %result = readkv.map [each] (%x) : (tensor<4x8xf32>) -> tensor<4x8xf32> {
  ^bb0(%a: f32, %r: i32, %c: i32):
    // expected-error @below {{'math.sin' op cannot be used in a map}}
    %sine = math.sin %a : f32
    readkv.yield %sine : f32
  }
  return
}

// -----

func.func @branch_that_differs_by_lane(%x: tensor<4x8xf32>) {
  %result = readkv.map [each] (%x) : (tensor<4x8xf32>) -> tensor<4x8xf32> {
  ^bb0(%a: f32, %r: i32, %c: i32):
    %diagonal = arith.cmpi eq, %r, %c : i32
    // expected-error @below {{'scf.if' op cannot be used in a map}}
    scf.if %diagonal {
    }
    readkv.yield %a : f32
  }
  return
}

// -----

func.func @page_sum_outside_splits(%x: tensor<4x?xf32>) {
  // expected-error @below {{takes page sums as its only results, of a split's tokens}}
  %sums = readkv.map [page_sum] (%x) : (tensor<4x?xf32>) -> tensor<4x32xf32> {
  ^bb0(%element: f32, %row: i32, %column: i32):
    readkv.yield %element : f32
  }
  return
}
