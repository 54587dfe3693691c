// RUN: readkv-opt %s --readkv-set-target=target=sm_80 --readkv-select-schedule | FileCheck %s -DLANES=32
// RUN: readkv-opt %s --readkv-set-target=cpu=icelake-server --readkv-select-schedule | FileCheck %s -DLANES=16
// RUN: readkv-opt %s --readkv-set-target=cpu=haswell --readkv-select-schedule | FileCheck %s -DLANES=8
// RUN: readkv-opt %s --readkv-set-target=cpu=x86-64 --readkv-select-schedule | FileCheck %s -DLANES=4

// The lanes are the target's, and without a write or decode a split is one tile.
// CHECK: readkv.rows {{.*}} schedule <lanes = [[LANES]], {{.*}} split_tokens = [[SPLIT:[0-9]+]], tile_tokens = [[SPLIT]],
func.func @kernel() {
  %one = arith.constant 1 : index
  readkv.rows (%one) max_tokens %one {
  ^bb0(%work_item: i32):
  }
  return
}
