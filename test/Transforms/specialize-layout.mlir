// DEFINE: %{lloyd} = sed 's/bits = 8/&, kind = lloyd/g' %s
// RUN: %{lloyd} | readkv-opt --readkv-set-target=target=sm_90 | readkv-opt --readkv-specialize-layout | FileCheck %s -DSWIZZLE=1
// RUN: %{lloyd} | readkv-opt --readkv-set-target=cpu=haswell | readkv-opt --readkv-specialize-layout | FileCheck %s -DSWIZZLE=4
// RUN: %{lloyd} | readkv-opt --readkv-set-target=cpu=icelake-server | readkv-opt --readkv-specialize-layout | FileCheck %s -DSWIZZLE=8

// A cache that already has the target's layout is accepted.
// RUN: %{lloyd} | readkv-opt --readkv-set-target=cpu=neoverse-n1 | readkv-opt --readkv-specialize-layout \
// RUN:   | readkv-opt --readkv-specialize-layout | FileCheck %s -DSWIZZLE=4

// The uniform code has one layout on all targets.
// RUN: for target in target=sm_90 cpu=haswell cpu=icelake-server; do \
// RUN:   readkv-opt %s --readkv-set-target=$target | readkv-opt --readkv-specialize-layout \
// RUN:     | FileCheck %s --check-prefix=UNIFORM || exit 1; done
// UNIFORM: layout = <page_tokens = 128, value_digit = 2, item_major = false, blocks = 1, swizzle = 1>
// UNIFORM: @kernel(%{{.*}}: memref<?x[[#mul(128, 264)]]xi8>

// CHECK: !cache = !readkv.cache<{{.*}}, layout = <page_tokens = [[#TOKENS:]], {{.*}}, swizzle = [[SWIZZLE]]>
!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>>

// A token has 2 heads of 2 vectors, each of 64 codes and a 2-byte scale.
// CHECK: @kernel(%{{.*}}: memref<?x[[#mul(TOKENS, 264)]]xi8> {readkv.cache = !cache}, %[[TABLE:.*]]: memref<?x?xi32>, %[[LENGTHS:.*]]: memref<?xi32>)
func.func @kernel(%pages: memref<?x?xi8>, %table: memref<?x?xi32>, %lengths: memref<?xi32>) {
  %cache = readkv.cache %pages, %table, %lengths
      : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32> -> !cache
  // CHECK-DAG: %[[PAGES:.*]] = memref.dim %[[TABLE]]
  // CHECK-DAG: %[[PAGE_TOKENS:.*]] = arith.constant [[#TOKENS]] : index
  // CHECK: %[[CAPACITY:.*]] = arith.muli %[[PAGES]], %[[PAGE_TOKENS]]
  %capacity = readkv.capacity %cache : !cache
  // CHECK: max_tokens %[[CAPACITY]]
  readkv.rows (%capacity) max_tokens %capacity {
  ^bb0(%work_item: i32):
    // CHECK: memref.load %[[LENGTHS]][
    // CHECK-NOT: readkv.length
    %length, %valid = readkv.length %cache[%work_item] : !cache
  }
  return
}
