// RUN: readkv-opt %s --split-input-file --verify-diagnostics --readkv-verify-kernel

// expected-error @below {{expected one function, with one block and no results}}
module {
  func.func private @first()
  func.func private @second()
}

// -----

// expected-error @below {{expected one function, with one block and no results}}
module {
  func.func @has_a_result(%x: i32) -> i32 {
    return %x : i32
  }
}

// -----

// expected-error @below {{expected a name that starts with a letter and is a C identifier}}
func.func @dotted.name() {
  return
}

// -----

// expected-error @below {{expected arguments that are i32, f32, f64 or strided memrefs}}
func.func @takes_a_tensor(%x: tensor<4xf32>) {
  return
}

// -----

// expected-error @below {{expected arguments that are i32, f32, f64 or strided memrefs}}
func.func @takes_a_fixed_offset(%x: memref<4xf32, strided<[1], offset: 2>>) {
  return
}

// -----

// expected-error @below {{or rows, but got 0}}
func.func @does_nothing() {
  return
}

// -----

// expected-error @below {{or rows, but got 2}}
func.func @has_two_calls() {
  %n = arith.constant 1 : index
  readkv.rows (%n) max_tokens %n {
  ^bb0(%work_item: i32):
  }
  readkv.rows (%n) max_tokens %n {
  ^bb0(%work_item: i32):
  }
  return
}

// -----

func.func @map_outside_rows() {
  // expected-error @below {{must be inside readkv.rows}}
  %columns = readkv.map [each] () : () -> tensor<1x8xi32> {
  ^bb0(%r: i32, %c: i32):
    readkv.yield %c : i32
  }
  return
}

// -----

// Every thread would repeat the store.
func.func @scalar_store(%array: memref<i32>, %x: i32) {
  // expected-error @below {{'memref.store' op is not allowed in 'func.func'}}
  memref.store %x, %array[] : memref<i32>
  return
}

// -----

func.func @internal_op() {
  %n = arith.constant 1 : index
  readkv.rows (%n) max_tokens %n {
  ^bb0(%work_item: i32):
    // expected-error @below {{'readkv.split_count' op is not allowed in 'readkv.rows'}}
    %count = readkv.split_count
  }
  return
}
