// RUN: readkv-opt %s --readkv-select-schedule | readkv-opt --readkv-expand-digit-lists \
// RUN:   | FileCheck %s --implicit-check-not=readkv.list_digits

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 128, value_digit = 2, item_major = false, blocks = 1, swizzle = 1>>
!keys = !readkv.codes<keys, !cache>
!values = !readkv.codes<values, !cache>
!i32s = memref<?xi32>

module attributes {readkv.target = #readkv.target<chip = "sm_90">} {

// A scan of the digit counts gives each lane its index in the list.
// CHECK-LABEL: @lists_the_digits_that_the_depths_select(
// CHECK: scf.for
// CHECK: {{vector.gather|vector.load}} %arg3[
// CHECK: readkv.scan
// CHECK: {{vector.scatter|vector.maskedstore}} %arg1[
// CHECK: scf.yield
// The list is padded to whole steps, and their count is stored.
// CHECK: {{vector.scatter|vector.maskedstore}} %arg1[
// CHECK: memref.store %{{.*}}, %arg2[
func.func @lists_the_digits_that_the_depths_select(
    %n: index, %entries: !i32s, %step_counts: !i32s, %depths: memref<?xi8>, %end: i32) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.list_digits entries(%entries : !i32s) step_counts(%step_counts : !i32s)
        depths(%depths : memref<?xi8>) first_entry(%i) list(%i) begin(%i) end(%end) first_depth(%i)
        {codes = !values}
  }
  return
}

// A first digit that was read alone gets the rest of its multiplier, which was 224 of 256.
// CHECK-LABEL: @a_refinement_reads_both_depths(
// No lane reads a depth beyond the last channel.
// CHECK: arith.constant dense<63>
// CHECK-NEXT: arith.minsi
// CHECK: vector.gather %arg3[
// CHECK: vector.gather %arg3[
// CHECK: arith.constant dense<224>
// CHECK: arith.subi
// CHECK: readkv.scan
func.func @a_refinement_reads_both_depths(
    %n: index, %entries: !i32s, %step_counts: !i32s, %depths: memref<?xi8>, %end: i32) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.list_digits entries(%entries : !i32s) step_counts(%step_counts : !i32s)
        depths(%depths : memref<?xi8>) first_entry(%i) list(%i) begin(%i) end(%end) first_depth(%end)
        {codes = !keys, refines}
  }
  return
}

// CHECK-LABEL: @lists_all_digits_without_depths(
// CHECK-NOT: {{vector.gather|vector.load}}
// CHECK: {{vector.scatter|vector.maskedstore}} %arg1[
// CHECK: memref.store %{{.*}}, %arg2[
func.func @lists_all_digits_without_depths(%n: index, %entries: !i32s, %step_counts: !i32s, %end: i32) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.list_digits entries(%entries : !i32s) step_counts(%step_counts : !i32s) first_entry(%i)
        list(%i) begin(%i) end(%end) first_depth(%i) {codes = !keys}
  }
  return
}

}
