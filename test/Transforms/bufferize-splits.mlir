// DEFINE: %{tiled} = readkv-opt %s --readkv-set-target=target=sm_90 \
// DEFINE:   --readkv-select-schedule --readkv-tile-tokens --readkv-fuse-splits
// RUN: %{tiled} --readkv-expand-maps --readkv-expand-merges --readkv-expand-arrays | readkv-opt --readkv-bufferize-splits \
// RUN:   | FileCheck %s --implicit-check-not='tensor<'

// CHECK: %[[PARTIALS:.*]] = readkv.buffer {{[0-9]+}} per_split
// CHECK: readkv.splits {
// CHECK: %[[SLICE:.*]] = readkv.split_slice %[[PARTIALS]]
// CHECK: memref.store %{{.*}}, %[[SLICE]][
// CHECK: readkv.yield{{$}}
// CHECK: vector.gather %[[PARTIALS]][

// RUN: %{tiled} | not readkv-opt --readkv-bufferize-splits 2>&1 | FileCheck %s --check-prefix=EARLY
// EARLY: error: 'readkv.load' op must be expanded before --readkv-bufferize-splits

func.func @sum(%in: memref<?x?xf32>, %out: memref<?xf32>, %end: i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rows = memref.dim %in, %c0 : memref<?x?xf32>
  %tokens = memref.dim %in, %c1 : memref<?x?xf32>
  readkv.rows (%rows) max_tokens %tokens {
  ^bb0(%work_item: i32):
    %zero = arith.constant 0 : i32
    readkv.span %zero to %end
    %x = readkv.load %in[%work_item, %zero] along [-1, 1] : memref<?x?xf32> -> tensor<1x?xf32>
    %sum = readkv.map [sum] (%x) : (tensor<1x?xf32>) -> tensor<1x1xf32> {
    ^bb0(%a: f32, %r: i32, %c: i32):
      readkv.yield %a : f32
    }
    readkv.store %sum, %out[%work_item] along [-1, -1] : tensor<1x1xf32>, memref<?xf32>
  }
  return
}
