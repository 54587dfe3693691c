// RUN: readkv-opt %s --split-input-file --verify-diagnostics --readkv-form-phases \
// RUN:   | FileCheck %s --implicit-check-not='readkv.{{splits|budget_group_barrier|phase}}'

!words = memref<?xi32>

// A buffer of one phase moves into it, an unused one is erased, and the others go to the workspace.
// CHECK-LABEL: @buffers_are_assigned_by_their_uses(
// CHECK-NOT: readkv.buffer
// CHECK: %[[SHARED:.*]] = readkv.buffer 2 : memref<?xi32, #readkv.space<workspace>>
// CHECK-NEXT: %[[STACK:.*]] = readkv.buffer 3 per_split : memref<?xi32, #readkv.space<workspace>>
// CHECK-NEXT: readkv.phase {
// CHECK-NEXT: readkv.buffer 1 : memref<?xi32>
// CHECK: readkv.phase per_split {
// CHECK-NEXT: ^bb0(%[[START:[^:]*]]: i32,
// CHECK-NEXT: %[[PART:.*]] = readkv.split_slice %[[STACK]] : {{.*}} -> memref<?xi32, #readkv.space<workspace>>
// CHECK: memref.store %[[START]], %[[PART]][
// CHECK: readkv.phase {
// CHECK: memref.load %[[SHARED]][
func.func @buffers_are_assigned_by_their_uses(%n: index) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%work_item: i32):
    %local = readkv.buffer 1 : !words
    %shared = readkv.buffer 2 : !words
    %stack = readkv.buffer 3 per_split : !words
    %unused = readkv.buffer 4 : !words
    readkv.subgroup_for %work_item {
    ^bb0(%job: i32):
      memref.store %job, %local[%n] : !words
      memref.store %job, %shared[%n] : !words
    }
    readkv.splits {
    ^bb0(%start: i32, %begin: i32, %end: i32):
      %part = readkv.split_slice %stack : !words -> !words
      readkv.subgroup_for %work_item {
      ^bb0(%job: i32):
        memref.store %start, %part[%n] : !words
      }
      readkv.yield
    }
    readkv.subgroup_for %work_item {
    ^bb0(%job: i32):
      %value = memref.load %shared[%n] : !words
    }
  }
  return
}

// CHECK-LABEL: @scalars_without_buffer_inputs_stay_outside(
// CHECK: %[[SQUARE:.*]] = arith.muli
// CHECK-NEXT: readkv.phase {
// CHECK: readkv.subgroup_for
// CHECK: readkv.subgroup_for %[[SQUARE]]
func.func @scalars_without_buffer_inputs_stay_outside(%n: index) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%work_item: i32):
    readkv.subgroup_for %work_item {
    ^bb0(%job: i32):
    }
    %square = arith.muli %work_item, %work_item : i32
    readkv.subgroup_for %square {
    ^bb0(%job: i32):
    }
  }
  return
}

// Each later phase loads the scalar once, whether it uses it as an operand or inside a region.
// CHECK-LABEL: @a_loaded_scalar_is_rematerialized(
// CHECK: %[[BUFFER:.*]] = readkv.buffer 1 : memref<?xi32, #readkv.space<workspace>>
// CHECK: readkv.phase {
// CHECK: readkv.phase per_split {
// CHECK: %[[LOADED:.*]] = memref.load %[[BUFFER]][
// CHECK-NEXT: %[[COUNT:.*]] = arith.addi %[[LOADED]],
// CHECK-NEXT: readkv.subgroup_for %[[COUNT]]
// CHECK-NOT: memref.load
// CHECK: memref.store %[[LOADED]], %arg1[
// CHECK: readkv.phase {
// CHECK-NEXT: %[[LOADED:.*]] = memref.load %[[BUFFER]][
// CHECK-NEXT: %[[COUNT:.*]] = arith.addi %[[LOADED]],
// CHECK-NEXT: readkv.subgroup_for
// CHECK: scf.if
// CHECK-NEXT: memref.store %[[COUNT]], %arg1[
func.func @a_loaded_scalar_is_rematerialized(%n: index, %out: !words, %condition: i1) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%work_item: i32):
    %buffer = readkv.buffer 1 : !words
    readkv.subgroup_for %work_item {
    ^bb0(%job: i32):
      memref.store %job, %buffer[%n] : !words
    }
    %loaded = memref.load %buffer[%n] : !words
    %count = arith.addi %loaded, %work_item : i32
    readkv.splits {
    ^bb0(%start: i32, %begin: i32, %end: i32):
      readkv.subgroup_for %count {
      ^bb0(%job: i32):
        memref.store %loaded, %out[%n] : !words
      }
      readkv.yield
    }
    readkv.subgroup_for %work_item {
    ^bb0(%job: i32):
      scf.if %condition {
        memref.store %count, %out[%n] : !words
      }
    }
  }
  return
}

// The cloned scf.if itself uses a loaded scalar inside its region.
// CHECK-LABEL: @inputs_of_a_rematerialized_region_are_rematerialized(
// CHECK: readkv.phase {
// CHECK: readkv.phase after_sync {
// CHECK-NEXT: %[[LOADED:.*]] = memref.load
// CHECK-NEXT: %[[COUNT:.*]] = scf.if
// CHECK-NEXT: scf.yield %[[LOADED]]
// CHECK: readkv.subgroup_for %[[COUNT]]
func.func @inputs_of_a_rematerialized_region_are_rematerialized(%n: index, %condition: i1) {
  %group_size = arith.constant 2 : index
  readkv.rows (%group_size) max_tokens %n {
  ^bb0(%work_item: i32):
    %buffer = readkv.buffer 1 : !words
    readkv.subgroup_for %work_item {
    ^bb0(%job: i32):
      memref.store %job, %buffer[%n] : !words
    }
    %loaded = memref.load %buffer[%n] : !words
    %count = scf.if %condition -> i32 {
      scf.yield %loaded : i32
    } else {
      scf.yield %work_item : i32
    }
    readkv.budget_group_barrier
    readkv.subgroup_for %count {
    ^bb0(%job: i32):
    }
  }
  return
}

// CHECK-LABEL: @a_phase_without_jobs_is_erased(
// CHECK-NOT: memref.load
// CHECK: readkv.phase per_split {
// CHECK: %[[COUNT:.*]] = memref.load
// CHECK-NEXT: readkv.subgroup_for %[[COUNT]]
func.func @a_phase_without_jobs_is_erased(%n: index) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%work_item: i32):
    %stack = readkv.buffer 1 per_split : !words
    %count = memref.load %stack[%n] : !words
    readkv.splits {
    ^bb0(%start: i32, %begin: i32, %end: i32):
      readkv.subgroup_for %count {
      ^bb0(%job: i32):
      }
      readkv.yield
    }
  }
  return
}

// -----

func.func @splits_with_results(%n: index, %x: tensor<4x1xf32>) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%work_item: i32):
    // expected-error @below {{has results: run --readkv-bufferize-splits first}}
    %stack = readkv.splits -> tensor<?x4x1xf32> {
    ^bb0(%start: i32, %begin: i32, %end: i32):
      readkv.yield %x : tensor<4x1xf32>
    }
  }
  return
}

// -----

func.func @second_run(%n: index) {
  // expected-error @below {{already has phases}}
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.phase {
    ^bb0:
    }
  }
  return
}
