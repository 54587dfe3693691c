// DEFINE: %{expand} = readkv-opt --readkv-set-target=target=sm_90 --readkv-specialize-layout \
// DEFINE:   --readkv-select-schedule --readkv-tile-tokens --readkv-fuse-splits | readkv-opt --readkv-expand-codes \
// DEFINE:   | FileCheck %s --implicit-check-not='readkv.{{scales|encode|write|decode|prefix_read}}'
// RUN: sed 's/bits = 2/&, kind = lloyd/g' %s | %{expand} --check-prefixes=CHECK,LLOYD
// RUN: cat %s | %{expand} --check-prefixes=CHECK,UNIFORM

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 2>, values = <bits = 2>>
!keys = !readkv.codes<keys, !cache>
!values = !readkv.codes<values, !cache>

// The Lloyd tree's tables are constants of the module. The uniform code needs none.
// LLOYD-DAG: memref.global {{.*}}constant @[[CENTROIDS:.*centroids]] :
// LLOYD-DAG: memref.global {{.*}}constant @[[CELLS:.*cells]] :
// UNIFORM-NOT: memref.global

// CHECK: readkv.splits

// The uniform code is dequantized and encoded with arithmetic.
// UNIFORM: arith.sitofp
// UNIFORM: math.fma
// UNIFORM: arith.fptosi

// Scales are widened from bfloat16, and are NaN on a bad page.
// CHECK-DAG: arith.extf {{.*}} : vector<{{[0-9]+}}xbf16> to vector<{{[0-9]+}}xf32>
// CHECK-DAG: arith.constant {{.*}}0x7FC00000

// A write stores nothing on a bad page.
// CHECK: scf.if
// CHECK: arith.truncf {{.*}} to vector<32xbf16>
func.func @copies_keys_to_values(%pages: memref<?x?xi8>, %table: memref<?x?xi32>,
                                 %lengths: memref<?xi32>, %array: memref<64xi8>, %end: i32) {
  %cache = readkv.cache %pages, %table, %lengths
      : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32> -> !cache
  %n = readkv.capacity %cache : !cache
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.span %i to %end
    %keys = readkv.codes %cache[%i, %i] : !keys
    %values = readkv.codes %cache[%i, %i] : !values
    %scales = readkv.scales %keys : (!keys) -> tensor<?x1xf32>
    %depths = readkv.load %array[%i] along [-1, 0] : memref<64xi8> -> tensor<1x64xi8>
    %prefixes = readkv.prefix_read %keys, %depths : (!keys, tensor<1x64xi8>) -> !readkv.prefixes<!keys>
    %z = readkv.decode %prefixes : (!readkv.prefixes<!keys>) -> tensor<?x64xf32>
    %codes = readkv.encode %z, <bits = 2> : (tensor<?x64xf32>) -> tensor<?x64xi8>
    readkv.write %values, %codes, %scales : !values, tensor<?x64xi8>, tensor<?x1xf32>
  }
  return
}
