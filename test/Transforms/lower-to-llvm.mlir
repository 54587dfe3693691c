// RUN: readkv-opt %s --split-input-file --verify-diagnostics --readkv-lower-to-llvm | FileCheck %s

// CHECK-LABEL: llvm.func internal @a_phase_is_inlined_into_its_entry(
// CHECK-SAME: always_inline
func.func @a_phase_is_inlined_into_its_entry()
    attributes {readkv.phase = #readkv.phase<per_split = false, after_sync = false, scratch_bytes = 0>} {
  return
}

// Strides may be negative, so an address promises nothing about wrapping.
// CHECK-LABEL: @addresses_may_wrap(
// CHECK: llvm.getelementptr %
func.func @addresses_may_wrap(%array: memref<?xf32>, %at: index) -> f32 {
  %x = memref.load %array[%at] : memref<?xf32>
  return %x : f32
}

// CHECK-LABEL: @i64_accesses_are_aligned_to_8_bytes(
// CHECK: llvm.load {{.*}}alignment = 8
// CHECK: llvm.store {{.*}}alignment = 8
func.func @i64_accesses_are_aligned_to_8_bytes(%array: memref<?xi64>, %index: index) {
  %x = memref.load %array[%index] : memref<?xi64>
  memref.store %x, %array[%index] : memref<?xi64>
  return
}

// CHECK-LABEL: @math_needs_no_library(
// CHECK-NOT: llvm.intr.{{tanh|log2|fma\(}}
// CHECK: llvm.intr.fmuladd
// CHECK-NOT: llvm.intr.{{tanh|log2|fma\(}}
func.func @math_needs_no_library(%x: f32) -> f32 {
  %tanh = math.tanh %x : f32
  %log = math.log2 %tanh : f32
  %sum = math.fma %log, %x, %x : f32
  return %sum : f32
}

// -----

func.func @remaining_op() -> i32 {
  // expected-error @below {{failed to legalize operation 'readkv.split_count'}}
  %count = readkv.split_count
  return %count : i32
}

// -----

func.func @remaining_cast(%x: i32) -> f32 {
  // expected-error @below {{was not lowered}}
  %y = builtin.unrealized_conversion_cast %x : i32 to f32
  return %y : f32
}
