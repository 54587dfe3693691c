// RUN: readkv-opt %s --split-input-file --verify-diagnostics --readkv-verify-kernel

func.func @kernel() {
  %one = arith.constant 1 : index
  readkv.rows (%one) max_tokens %one {
  ^bb0(%work_item: i32):
  }
  return
}
// expected-error @below {{@key_weight needs a readkv.attention with bits(...) and the adaptive reader}}
func.func @key_weight(%weight: f32, %index: i32, %head: i32, %rate: f32) -> f32 {
  return %weight : f32
}

// -----

func.func @kernel() {
  %one = arith.constant 1 : index
  readkv.rows (%one) max_tokens %one {
  ^bb0(%work_item: i32):
  }
  return
}
// expected-error @below {{write func.func @value_weight(%weight: f32, %attention: f32, %index: i32, %distance: i32, %head: i32, %rate: f32) -> f32}}
func.func @value_weight(%weight: f32) -> f32 {
  return %weight : f32
}

// -----

func.func @kernel() {
  %one = arith.constant 1 : index
  readkv.rows (%one) max_tokens %one {
  ^bb0(%work_item: i32):
  }
  return
}
// expected-error @below {{@key_depth must have one block}}
func.func private @key_depth(i32, f32, i32, i32, f32) -> i32

// -----

func.func @kernel() {
  %one = arith.constant 1 : index
  readkv.rows (%one) max_tokens %one {
  ^bb0(%work_item: i32):
  }
  return
}
func.func @key_depth(%depth: i32, %weight: f32, %index: i32, %head: i32, %rate: f32) -> i32 {
  // expected-error @below {{cannot be used in a depth rule; divide by a positive constant}}
  %result = arith.divsi %depth, %head : i32
  return %result : i32
}

// -----

func.func @kernel() {
  %one = arith.constant 1 : index
  readkv.rows (%one) max_tokens %one {
  ^bb0(%work_item: i32):
  }
  return
}
func.func @key_depth(%depth: i32, %weight: f32, %index: i32, %head: i32, %rate: f32) -> i32 {
  %is_first = arith.cmpi eq, %index, %head : i32
  // expected-error @below {{cannot be used in a depth rule; use arith.select}}
  %result = scf.if %is_first -> i32 {
    scf.yield %depth : i32
  } else {
    scf.yield %head : i32
  }
  return %result : i32
}
