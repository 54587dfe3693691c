// RUN: readkv-opt %s --split-input-file --readkv-expand-code-fields \
// RUN:   | FileCheck %s --implicit-check-not=readkv.code_fields

module attributes {readkv.target = #readkv.target<chip = "sm_90">} {

// CHECK-LABEL: @a_whole_nibble_is_already_a_field(
// CHECK: return %arg0
func.func @a_whole_nibble_is_already_a_field(%a: i32) -> i32 {
  %field = readkv.code_fields %a {digit = 4 : i32, first = 0 : i32, last = 4 : i32} : (i32) -> i32
  return %field : i32
}

// The mask is 0x33333333, the low pair of each nibble.
// CHECK-LABEL: @two_digits_swap_bit_pairs(
// CHECK-DAG: %[[RAISED:.*]] = arith.shli %arg0
// CHECK-DAG: %[[LOWERED:.*]] = arith.shrui %arg1
// CHECK: %[[EVEN:.*]] = readkv.select_bits 858993459, %arg1, %[[RAISED]]
// CHECK: %[[ODD:.*]] = readkv.select_bits 858993459, %[[LOWERED]], %arg0
// CHECK: return %[[EVEN]], %[[ODD]]
func.func @two_digits_swap_bit_pairs(%high: i32, %low: i32) -> (i32, i32) {
  %even, %odd = readkv.code_fields %high, %low {digit = 2 : i32, first = 0 : i32, last = 4 : i32}
      : (i32, i32) -> (i32, i32)
  return %even, %odd : i32, i32
}

// CHECK-LABEL: @swizzled_planes_need_no_shifts(
// CHECK-NOT: arith.sh
// CHECK: return
func.func @swizzled_planes_need_no_shifts(%a: i32, %b: i32, %c: i32, %d: i32) {
  %fields:4 = readkv.code_fields %a, %b, %c, %d
      {digit = 1 : i32, first = 0 : i32, last = 4 : i32, swizzled}
      : (i32, i32, i32, i32) -> (i32, i32, i32, i32)
  return
}

}

// -----

module attributes {readkv.target = #readkv.target<chip = "host", features = "+avx2">} {

// CHECK-LABEL: @swap_by_xor_without_bit_select(
// CHECK-NOT: readkv.select_bits
// CHECK-COUNT-3: arith.xori
func.func @swap_by_xor_without_bit_select(%high: i32, %low: i32) {
  %even, %odd = readkv.code_fields %high, %low {digit = 2 : i32, first = 0 : i32, last = 4 : i32}
      : (i32, i32) -> (i32, i32)
  return
}

}
