// RUN: readkv-opt %s --split-input-file --verify-diagnostics --readkv-select-schedule \
// RUN:   --readkv-describe-launch | FileCheck %s

// CHECK: readkv.launch = #readkv.launch<name = "kernel",
// CHECK-SAME: signature = (memref<?x?x8xf16>, memref<?xi8, strided<[?]>>, f64) -> (),
// CHECK-SAME: argument_names = ["dense", "argument 1", "argument 2"],
// CHECK-SAME: work_items = <0 + 3 * <argument = 0, axis = 1, divisor = 1>>,
// A floating span may begin at the last position of a split.
// CHECK-SAME: tokens = <[[#OFFSET:]] + 3 * <argument = 1, axis = 0, divisor = 1>>,
// CHECK-SAME: budget_group_size = 1, work_item_bytes = 256, split_bytes = 256,
// CHECK-SAME: split_tokens = [[#OFFSET+1]],
module attributes {readkv.target = #readkv.target<chip = "sm_90">} {
  func.func @kernel(%a: memref<?x?x8xf16> {readkv.name = "dense"}, %b: memref<?xi8, strided<[?]>>,
                    %c: f64) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c3 = arith.constant 3 : index
    %batch = memref.dim %a, %c1 : memref<?x?x8xf16>
    %size = memref.dim %b, %c0 : memref<?xi8, strided<[?]>>
    %tokens = arith.muli %size, %c3 : index
    readkv.rows (%batch, %c3) max_tokens %tokens floating {
    ^bb0(%i: i32, %j: i32):
      %totals = readkv.buffer 10 at 128 : memref<?xf32, #readkv.space<workspace>>
      %partials = readkv.buffer 50 per_split at 0 : memref<?xf32, #readkv.space<workspace>>
      readkv.phase {
      ^bb0:
      }
    }
    return
  }
}

// -----

module attributes {readkv.target = #readkv.target<chip = "sm_90">} {
  func.func @size_from_a_scalar(%count: i32) {
    %n = arith.index_cast %count : i32 to index
    // expected-error @below {{expects sizes that are products of constants and arguments' dimensions}}
    readkv.rows (%n) max_tokens %n {
    ^bb0(%i: i32):
      readkv.phase {
      ^bb0:
      }
    }
    return
  }
}

// -----

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 128, value_digit = 2, item_major = false, blocks = 1, swizzle = 1>>

// CHECK: readkv.launch = #readkv.launch<name = "budget_group",
// CHECK-SAME: work_items = <0 + 4 * <argument = 0, axis = 0, divisor = 4>>, tokens = <0 + 4>, budget_group_size = 4,
// CHECK-SAME: cache = !cache>
module attributes {readkv.target = #readkv.target<chip = "sm_90">} {
  func.func @budget_group(%pages: memref<?x?xi8> {readkv.cache = !cache}) {
    %c0 = arith.constant 0 : index
    %c4 = arith.constant 4 : index
    %size = memref.dim %pages, %c0 : memref<?x?xi8>
    %blocks = arith.ceildivui %size, %c4 : index
    readkv.rows (%blocks, %c4) max_tokens %c4 {
    ^bb0(%i: i32, %j: i32):
      readkv.phase after_sync {
      ^bb0:
      }
    }
    return
  }
}

// -----

module attributes {readkv.target = #readkv.target<chip = "sm_90">} {
  func.func @unplanned_buffer() {
    %n = arith.constant 1 : index
    readkv.rows (%n) max_tokens %n {
    ^bb0(%i: i32):
      // expected-error @below {{has no offset: run --readkv-plan-memory first}}
      %buffer = readkv.buffer 1 : memref<?xf32, #readkv.space<workspace>>
      readkv.phase {
      ^bb0:
      }
    }
    return
  }
}
