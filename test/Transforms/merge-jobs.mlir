// RUN: readkv-opt %s --readkv-select-schedule | readkv-opt --readkv-merge-jobs | FileCheck %s

!bytes = memref<?xi8>

module attributes {readkv.target = #readkv.target<chip = "sm_90">} {

// The third loop passes the second, and takes the subgroup after that of the first.
// CHECK-LABEL: @independent_loops_share_a_barrier(
// CHECK: %[[A:.*]] = readkv.buffer 1 :
// CHECK: %[[B:.*]] = readkv.buffer 2 :
// CHECK: %[[C:.*]] = readkv.buffer 3 :
// CHECK: %[[SQUARE:.*]] = arith.muli
// CHECK: readkv.subgroup_for
// CHECK: ^bb0(%[[SUBGROUP:.*]]: i32):
// CHECK: scf.if
// CHECK-NEXT: memref.store %{{.*}}, %[[A]][
// CHECK: %[[THREE:.*]] = arith.constant 3 : i32
// CHECK-NEXT: arith.addi %[[SUBGROUP]], %[[THREE]]
// CHECK: scf.if
// CHECK-NEXT: memref.store %[[SQUARE]], %[[C]][
// CHECK: readkv.subgroup_for
// CHECK: memref.load %[[A]][
// CHECK-NEXT: memref.store %{{.*}}, %[[B]][
// CHECK-NOT: readkv.subgroup_for
func.func @independent_loops_share_a_barrier(%n: index, %x: i8) {
  %one = arith.constant 1 : i32
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.phase {
      %a = readkv.buffer 1 : !bytes
      %b = readkv.buffer 2 : !bytes
      %c = readkv.buffer 3 : !bytes
      readkv.subgroup_for %one {
      ^bb0(%job: i32):
        memref.store %x, %a[%n] : !bytes
      }
      readkv.subgroup_for %one {
      ^bb0(%job: i32):
        %0 = memref.load %a[%n] : !bytes
        memref.store %0, %b[%n] : !bytes
      }
      %square = arith.muli %x, %x : i8
      readkv.subgroup_for %one {
      ^bb0(%job: i32):
        memref.store %square, %c[%n] : !bytes
      }
    }
  }
  return
}

// In turn: a dependence through a scalar, a write after a read, and a large new buffer.
// CHECK-LABEL: @other_loops_keep_their_barriers(
// CHECK-COUNT-4: readkv.subgroup_for
func.func @other_loops_keep_their_barriers(%n: index, %x: i8) {
  %one = arith.constant 1 : i32
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.phase {
      %a = readkv.buffer 1 : !bytes
      %b = readkv.buffer 1 : !bytes
      %c = readkv.buffer 1 : !bytes
      %large = readkv.buffer 5000 : !bytes
      readkv.subgroup_for %one {
      ^bb0(%job: i32):
        memref.store %x, %a[%n] : !bytes
      }
      %scalar = memref.load %a[%n] : !bytes
      readkv.subgroup_for %one {
      ^bb0(%job: i32):
        %0 = memref.load %c[%n] : !bytes
        %1 = arith.addi %0, %scalar : i8
        memref.store %1, %b[%n] : !bytes
      }
      readkv.subgroup_for %one {
      ^bb0(%job: i32):
        memref.store %x, %c[%n] : !bytes
      }
      readkv.subgroup_for %one {
      ^bb0(%job: i32):
        memref.store %x, %large[%n] : !bytes
      }
    }
  }
  return
}

// Without the first barrier, one subgroup could overwrite %a before another has loaded it.
// CHECK-LABEL: @a_barrier_separates_a_scalar_load_from_a_later_write(
// CHECK-COUNT-2: readkv.subgroup_for
func.func @a_barrier_separates_a_scalar_load_from_a_later_write(%n: index, %x: i8) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.phase {
      %a = readkv.buffer 1 : !bytes
      %b = readkv.buffer 1 : !bytes
      %scalar = memref.load %a[%n] : !bytes
      readkv.subgroup_for %i {
      ^bb0(%job: i32):
        memref.store %scalar, %b[%n] : !bytes
      }
      readkv.subgroup_for %i {
      ^bb0(%job: i32):
        memref.store %x, %a[%n] : !bytes
      }
    }
  }
  return
}

}
