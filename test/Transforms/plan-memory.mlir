// RUN: readkv-opt %s --readkv-select-schedule | readkv-opt --readkv-plan-memory | FileCheck %s

!bytes = memref<?xi8>
!scratch = memref<?xi8, #readkv.space<scratch>>
!workspace = memref<?xi8, #readkv.space<workspace>>

module attributes {readkv.target = #readkv.target<chip = "sm_90">} {

// CHECK-LABEL: @scratch_is_shared_across_a_barrier_only(
func.func @scratch_is_shared_across_a_barrier_only(%n: index, %x: i8) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.phase {
      // CHECK: readkv.buffer 200 at 0 : {{.*}}<scratch>
      // CHECK: readkv.buffer 100 at 256 : {{.*}}<scratch>
      // CHECK: readkv.buffer 50 at 0 : {{.*}}<scratch>
      %first = readkv.buffer 200 : !bytes
      %beside = readkv.buffer 100 : !bytes
      %later = readkv.buffer 50 : !bytes
      readkv.subgroup_for %i {
      ^bb0(%job: i32):
        memref.store %x, %first[%n] : !bytes
        memref.store %x, %beside[%n] : !bytes
      }
      memref.store %x, %later[%n] : !bytes
    }
  }
  return
}

// CHECK-LABEL: @a_buffer_outlives_the_loop_that_uses_it(
func.func @a_buffer_outlives_the_loop_that_uses_it(%n: index, %x: i8) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.phase {
      // CHECK: readkv.buffer 200 at 0 :
      // CHECK: readkv.buffer 50 at 256 :
      %outer = readkv.buffer 200 : !bytes
      scf.for %trip = %n to %n step %n {
        readkv.subgroup_for %i {
        ^bb0(%job: i32):
          %loaded = memref.load %outer[%n] : !bytes
        }
        %inner = readkv.buffer 50 : !bytes
        memref.store %x, %inner[%n] : !bytes
      }
    }
  }
  return
}

// The work item's buffers follow the header of its workspace. Those of a split have separate offsets.
// CHECK-LABEL: @workspace_buffers_do_not_overlap(
func.func @workspace_buffers_do_not_overlap(%n: index, %x: i8) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    // CHECK: readkv.buffer 256 at [[#START:]] :
    // CHECK: readkv.buffer 100 per_split at 0 :
    // CHECK: readkv.buffer 50 per_split at 128 :
    // CHECK: readkv.buffer 10 at [[#START+256]] :
    %first = readkv.buffer 256 : !workspace
    %first_stack = readkv.buffer 100 per_split : !workspace
    %second_stack = readkv.buffer 50 per_split : !workspace
    %second = readkv.buffer 10 : !workspace
    readkv.phase per_split {
    ^bb0(%start: i32, %begin: i32, %end: i32):
      memref.store %x, %first[%n] : !workspace
    }
  }
  return
}

// CHECK-LABEL: @excess_buffers_spill_to_the_workspace(
// CHECK: %[[LARGE:.*]] = readkv.buffer 1000000 per_split at 0 : {{.*}}<workspace>
// CHECK: readkv.phase per_split
// CHECK: readkv.split_slice %[[LARGE]]
// CHECK: readkv.buffer 100 at 0 : {{.*}}<scratch>
func.func @excess_buffers_spill_to_the_workspace(%n: index, %x: i8) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.phase per_split {
    ^bb0(%start: i32, %begin: i32, %end: i32):
      %large = readkv.buffer 1000000 : !bytes
      %small = readkv.buffer 100 : !bytes
      memref.store %x, %large[%n] : !bytes
      memref.store %x, %small[%n] : !bytes
    }
  }
  return
}

// Either buffer fits alone. The larger would spill if it were not pinned.
// CHECK-LABEL: @a_pinned_buffer_stays_in_scratch(
// CHECK: readkv.buffer 40000 at {{.*}}<workspace>
// CHECK: readkv.phase
// CHECK: readkv.buffer 80000 at 0 : {{.*}}<scratch>
func.func @a_pinned_buffer_stays_in_scratch(%n: index, %x: i8) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.phase {
      %pinned = readkv.buffer 80000 : !scratch
      %free = readkv.buffer 40000 : !bytes
      memref.store %x, %pinned[%n] : !scratch
      memref.store %x, %free[%n] : !bytes
    }
  }
  return
}

// If the branch is not taken, no barrier separates the load from the last store.
// CHECK-LABEL: @a_conditional_barrier_ends_no_lifetime(
func.func @a_conditional_barrier_ends_no_lifetime(%n: index, %condition: i1) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.phase {
      // CHECK: readkv.buffer 200 at 0 :
      // CHECK: readkv.buffer 50 at 256 :
      %source = readkv.buffer 200 : !bytes
      %result = readkv.buffer 50 : !bytes
      %scalar = memref.load %source[%n] : !bytes
      scf.if %condition {
        readkv.subgroup_for %i {
        ^bb0(%job: i32):
        }
      }
      readkv.subgroup_for %i {
      ^bb0(%job: i32):
        memref.store %scalar, %result[%n] : !bytes
      }
    }
  }
  return
}

}
