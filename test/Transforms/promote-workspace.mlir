// RUN: readkv-opt %s --readkv-select-schedule | readkv-opt --readkv-promote-workspace | FileCheck %s

!bytes = memref<?xi8>
!workspace = memref<?xi8, #readkv.space<workspace>>

module attributes {readkv.target = #readkv.target<chip = "sm_90">} {

// CHECK-LABEL: @inputs_and_reread_outputs_are_promoted(
// CHECK: %[[SHARED:.*]] = readkv.buffer 200 : {{.*}}<workspace>
// CHECK: %[[STACK:.*]] = readkv.buffer 100 per_split
// CHECK: readkv.phase {
// CHECK: %[[OUTPUT:.*]] = readkv.buffer 200 : {{.*}}<scratch>
// CHECK: memref.store %{{.*}}, %[[OUTPUT]][
// CHECK: memref.load %[[OUTPUT]][
// CHECK: readkv.subgroup_for
// CHECK: readkv.copy workspace(%[[SHARED]] : {{.*}}) scratch(%[[OUTPUT]] : {{.*}}) {bytes = 256 : i64}
// CHECK: readkv.phase per_split
// CHECK: %[[SMALL:.*]] = readkv.buffer 100 : {{.*}}<scratch>
// CHECK: %[[LARGE:.*]] = readkv.buffer 200 : {{.*}}<scratch>
// CHECK: readkv.subgroup_for
// CHECK: %[[SLICE:.*]] = readkv.split_slice %[[STACK]]
// CHECK-NEXT: readkv.copy workspace(%[[SLICE]] : {{.*}}) scratch(%[[SMALL]] : {{.*}}) {bytes = 128 : i64, to_scratch}
// CHECK-NEXT: readkv.copy workspace(%[[SHARED]] : {{.*}}) scratch(%[[LARGE]] : {{.*}}) {bytes = 256 : i64, to_scratch}
// CHECK: memref.load %[[LARGE]][
// CHECK: memref.load %[[SMALL]][
func.func @inputs_and_reread_outputs_are_promoted(%n: index, %x: i8) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    %work_item = readkv.buffer 200 : !workspace
    %stack = readkv.buffer 100 per_split : !workspace
    readkv.phase {
      memref.store %x, %work_item[%n] : !workspace
      memref.store %x, %stack[%n] : !workspace
      %0 = memref.load %work_item[%n] : !workspace
    }
    readkv.phase per_split {
    ^bb0(%start: i32, %begin: i32, %end: i32):
      %slice = readkv.split_slice %stack : !workspace -> !workspace
      %0 = memref.load %work_item[%n] : !workspace
      %1 = memref.load %slice[%n] : !workspace
    }
  }
  return
}

// CHECK-LABEL: @other_buffers_are_not_promoted(
// CHECK-NOT: readkv.copy
func.func @other_buffers_are_not_promoted(%n: index, %x: i8) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    %large = readkv.buffer 30000 : !workspace
    %conditional = readkv.buffer 100 : !workspace
    %single_phase = readkv.buffer 100 : !workspace
    readkv.phase {
      %local = readkv.buffer 100 : !bytes
      %0 = memref.load %local[%n] : !bytes
      %1 = memref.load %large[%n] : !workspace
      %2 = memref.load %single_phase[%n] : !workspace
      memref.store %x, %conditional[%n] : !workspace
    }
    readkv.phase per_split {
    ^bb0(%start: i32, %begin: i32, %end: i32):
      %0 = memref.load %large[%n] : !workspace
      readkv.subgroup_for %end {
      ^bb0(%job: i32):
        %1 = memref.load %conditional[%n] : !workspace
      }
    }
  }
  return
}

}
