// DEFINE: %{outline} = readkv-opt --readkv-plan-memory --readkv-describe-launch | readkv-opt --readkv-outline-phases
// DEFINE: %{check} = FileCheck %s \
// DEFINE:   --implicit-check-not='readkv.{{rows|span|phase [^=]|buffer|split_slice|split_count|workspace_index|space}}'
// RUN: cat %s | %{outline} | %{check} --check-prefixes=CHECK,CONTIGUOUS
// RUN: sed 's/65536>/65536, interleave_tokens = 128>/; s/ schedule / interleaved&/' %s \
// RUN:   | %{outline} | %{check} --check-prefixes=CHECK,INTERLEAVED

// A phase takes the kernel's arguments, and then work item, split, splits, first slice, workspace, split
// workspace and scratch.
// CHECK-LABEL: func.func @kernel_0(%arg0: i32, %arg1: i32, %arg2: i32, %arg3: i32, %arg4: i32, %arg5: memref<?xi8>, %arg6: memref<?xi8>, %arg7: memref<?xi8>)
// CHECK-SAME: #readkv.phase<per_split = false, after_sync = false, scratch_bytes = 0>
// CHECK: %[[SQUARE:.*]] = arith.muli %arg0, %arg0
// CHECK: %[[KEPT:.*]] = memref.view %arg5[
// CHECK: memref.store %[[SQUARE]], %[[KEPT]]
// workspace_index rotates the split by the first slice, modulo the ring buffer's size.
// CHECK: %[[INDEX:.*]] = arith.addi %arg4, %arg0
// CHECK: %[[WRAPPED:.*]] = arith.subi %[[INDEX]], %arg3
// CHECK: arith.select %{{.*}}, %[[INDEX]], %[[WRAPPED]]

// A scalar is rematerialized, and splits past the span's end do nothing.
// CHECK-LABEL: func.func @kernel_1(
// CHECK-SAME: #readkv.phase<per_split = true, after_sync = false, scratch_bytes = 128>
// CHECK: arith.muli %arg0, %arg0
// CHECK: %[[LIVE:.*]] = arith.cmpi slt, %arg2,
// CHECK: scf.if %[[LIVE]]
// Consecutive splits start split_tokens apart, or interleave_tokens if they are interleaved.
// CHECK: %[[NUMBER:.*]] = arith.addi %{{.*}}, %arg2
// CONTIGUOUS: %[[STRIDE:.*]] = arith.constant 512 : i32
// INTERLEAVED: %[[STRIDE:.*]] = arith.constant 128 : i32
// CHECK: arith.muli %[[NUMBER]], %[[STRIDE]]
// CHECK: memref.view %arg7[
// CHECK: arith.addi %arg4, %arg2
// CHECK: memref.view %arg6[

// Nothing follows the splits, so there is no third phase. A GPU also gets a function that counts them.
// CHECK-NOT: func.func
// CHECK: func.func @kernel_index({{.*}} attributes {readkv.counts_splits}
// CHECK-NOT: func.func

// RUN: not readkv-opt %s --readkv-plan-memory --readkv-outline-phases 2>&1 | FileCheck %s --check-prefix=LAUNCH
// LAUNCH: error: the module has no launch data: run --readkv-describe-launch first

// RUN: readkv-opt %s --readkv-plan-memory --readkv-describe-launch | sed 's/ at 0 / /' \
// RUN:   | not readkv-opt --readkv-outline-phases 2>&1 | FileCheck %s --check-prefix=OFFSET
// OFFSET: error: 'readkv.buffer' op has no offset: run --readkv-plan-memory first

!workspace = memref<?xi32, #readkv.space<workspace>>

module attributes {readkv.target = #readkv.target<chip = "sm_90">} {
  func.func @kernel(%x: i32) {
    %c0 = arith.constant 0 : index
    %n = arith.constant 4096 : index
    readkv.rows (%n) max_tokens %n schedule <
        lanes = 32, subgroups = 4, split_tokens = 512, tile_tokens = 512, step_items = 16,
        key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536> {
    ^bb0(%work_item: i32):
      readkv.span %work_item to %x
      %square = arith.muli %x, %x : i32
      %kept = readkv.buffer 1 : !workspace
      %stack = readkv.buffer 1 per_split : !workspace
      readkv.phase {
        readkv.subgroup_for %x {
        ^bb0(%job: i32):
          memref.store %square, %kept[%c0] : !workspace
          %index = readkv.workspace_index %x : i32
        }
      }
      readkv.phase per_split {
      ^bb0(%start: i32, %begin: i32, %end: i32):
        %local = readkv.buffer 1 : memref<?xi32>
        %part = readkv.split_slice %stack : !workspace -> !workspace
        readkv.subgroup_for %square {
        ^bb0(%job: i32):
          %value = memref.load %kept[%c0] : !workspace
          memref.store %value, %local[%c0] : memref<?xi32>
          memref.store %start, %part[%c0] : !workspace
        }
      }
    }
    return
  }
}
