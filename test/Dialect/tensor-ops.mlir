// RUN: readkv-opt %s | readkv-opt | FileCheck %s
// RUN: readkv-opt %s --mlir-print-op-generic | readkv-opt | FileCheck %s

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 32, keys = <bits = 8>, values = <bits = 8>>
!keys = !readkv.codes<keys, !cache>
!values = !readkv.codes<values, !cache>

// CHECK-LABEL: @rows(
func.func @rows(%batch: index, %tokens: index) {
  // CHECK: readkv.rows (%arg0, %arg0) max_tokens %arg1 {
  // CHECK-NEXT: ^bb0(%[[FIRST:.*]]: i32, %[[SECOND:.*]]: i32):
  // CHECK-NEXT: readkv.span %[[FIRST]] to %[[SECOND]]
  readkv.rows (%batch, %batch) max_tokens %tokens {
  ^bb0(%first: i32, %second: i32):
    readkv.span %first to %second
    // CHECK-NEXT: = readkv.span_fits
    %fits = readkv.span_fits
  }
  // CHECK: readkv.rows () max_tokens %arg1 floating schedule <lanes = 8, {{.*}}> {
  readkv.rows () max_tokens %tokens floating schedule <
      lanes = 8, subgroups = 1, split_tokens = 512, tile_tokens = 512, step_items = 4,
      key_run = 64, value_run = 64, head_block = 4, scratch_bytes = 65536> {
  ^bb0:
  }
  // CHECK: readkv.rows () max_tokens %arg1 interleaved {
  readkv.rows () max_tokens %tokens interleaved {
  ^bb0:
  }
  return
}

// CHECK-LABEL: @cache_queries(
func.func @cache_queries(%pages: memref<?x?xi8>, %table: memref<?x?xi32>, %lengths: memref<?xi32>,
                         %work_item: i32, %head: i32) {
  // CHECK: %[[CACHE:.*]] = readkv.cache
  %cache = readkv.cache %pages, %table, %lengths
      : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32> -> !cache
  // CHECK: readkv.length %[[CACHE]][%arg3] : !cache
  %length, %valid = readkv.length %cache[%work_item] : !cache
  // CHECK: readkv.capacity %[[CACHE]] : !cache
  %capacity = readkv.capacity %cache : !cache
  // CHECK: readkv.codes %[[CACHE]][%arg3, %arg4] : !keys
  %keys = readkv.codes %cache[%work_item, %head] : !keys
  // CHECK: readkv.slots %[[CACHE]][%arg4] : !values
  %slots = readkv.slots %cache[%head] : !values
  // CHECK: readkv.start %[[CACHE]][%arg3] : !cache
  %start = readkv.start %cache[%work_item] : !cache
  // CHECK: readkv.page_tokens %[[CACHE]] : !cache
  %page_tokens = readkv.page_tokens %cache : !cache
  return
}

// CHECK-LABEL: @reading(
func.func @reading(%keys: !keys, %by_channel: tensor<1x64xi8>, %q: tensor<4x64xf32>,
                   %values: !values, %by_token: tensor<1x?xi8>) {
  // CHECK: readkv.scales %arg0 : (!keys) -> tensor<1x?xf32>
  %work_item = readkv.scales %keys : (!keys) -> tensor<1x?xf32>
  // CHECK: readkv.scales %arg0 : (!keys) -> tensor<?x1xf32>
  %column = readkv.scales %keys : (!keys) -> tensor<?x1xf32>
  // CHECK: %[[K:.*]] = readkv.prefix_read %arg0, %arg1 : (!keys, tensor<1x64xi8>) -> !readkv.prefixes<!keys>
  %k = readkv.prefix_read %keys, %by_channel : (!keys, tensor<1x64xi8>) -> !readkv.prefixes<!keys>
  // CHECK: readkv.prefix_dot %arg2, %[[K]] : (tensor<4x64xf32>, !readkv.prefixes<!keys>) -> tensor<4x?xf32>
  %dots = readkv.prefix_dot %q, %k : (tensor<4x64xf32>, !readkv.prefixes<!keys>) -> tensor<4x?xf32>
  // CHECK: %[[V:.*]] = readkv.prefix_read %arg3, %arg4
  %v = readkv.prefix_read %values, %by_token : (!values, tensor<1x?xi8>) -> !readkv.prefixes<!values>
  // CHECK: readkv.decode %[[V]] : (!readkv.prefixes<!values>) -> tensor<?x32xf32>
  %centroids = readkv.decode %v : (!readkv.prefixes<!values>) -> tensor<?x32xf32>
  // CHECK: readkv.prefix_read %arg0 : (!keys) ->
  %whole = readkv.prefix_read %keys : (!keys) -> !readkv.prefixes<!keys>
  return
}

// CHECK-LABEL: @writing(
func.func @writing(%keys: !keys, %z: tensor<?x64xf32>, %scales: tensor<?x1xf32>) {
  // CHECK: %[[CODES:.*]] = readkv.encode %arg1, <bits = 8> : (tensor<?x64xf32>) -> tensor<?x64xi8>
  %codes = readkv.encode %z, <bits = 8> : (tensor<?x64xf32>) -> tensor<?x64xi8>
  // CHECK: readkv.write %arg0, %[[CODES]], %arg2 : !keys, tensor<?x64xi8>, tensor<?x1xf32>
  readkv.write %keys, %codes, %scales : !keys, tensor<?x64xi8>, tensor<?x1xf32>
  return
}

// CHECK-LABEL: @allocate(
func.func @allocate(%channels: tensor<1x64xf32>, %tokens: tensor<1x?xf32>, %budget: i32) {
  // CHECK: readkv.allocate %arg0, %arg2, <bits = 4> : (tensor<1x64xf32>) -> tensor<1x64xi8>
  %exact = readkv.allocate %channels, %budget, <bits = 4> : (tensor<1x64xf32>) -> tensor<1x64xi8>
  // CHECK: readkv.allocate binned roots %arg1, %arg2, <bits = 8>
  %binned = readkv.allocate binned roots %tokens, %budget, <bits = 8>
      : (tensor<1x?xf32>) -> tensor<1x?xi8>
  return
}

// CHECK-LABEL: @pooled_allocate(
func.func @pooled_allocate(%weights: tensor<1x64xf32>) {
  %heads = arith.constant 2 : index
  readkv.rows (%heads) max_tokens %heads {
  ^bb0(%i: i32):
    // CHECK: readkv.allocate pooled %arg0, %{{.*}}, <bits = 8, kind = lloyd> from 1 :
    %depths = readkv.allocate pooled %weights, %i, <bits = 8, kind = lloyd> from 1
        : (tensor<1x64xf32>) -> tensor<1x64xi8>
  }
  return
}

// CHECK-LABEL: @elements(
func.func @elements(%tokens: tensor<1x?xi8>, %one: tensor<1x1xf32>) {
  // CHECK: readkv.partner %arg0 : (tensor<1x?xi8>) -> tensor<1x?xi8>
  %swapped = readkv.partner %tokens : (tensor<1x?xi8>) -> tensor<1x?xi8>
  // CHECK: readkv.scalar %arg1 : (tensor<1x1xf32>) -> f32
  %element = readkv.scalar %one : (tensor<1x1xf32>) -> f32
  return
}

// CHECK-LABEL: @softmax(
func.func @softmax(%logits: tensor<4x?xf32>) {
  // CHECK: readkv.softmax %arg0 : (tensor<4x?xf32>) -> (tensor<4x?xf32>, tensor<4x1xf32>)
  %p, %lse = readkv.softmax %logits : (tensor<4x?xf32>) -> (tensor<4x?xf32>, tensor<4x1xf32>)
  // CHECK: readkv.softmax %arg0 {coarse} :
  %coarse:2 = readkv.softmax %logits {coarse} : (tensor<4x?xf32>) -> (tensor<4x?xf32>, tensor<4x1xf32>)
  return
}

// CHECK-LABEL: @project(
func.func @project(%x: tensor<?x32xf32>, %matrices: memref<2x32x32xf32>, %head: i32) {
  // CHECK: readkv.project %arg0, %arg1[%arg2] : tensor<?x32xf32>, memref<2x32x32xf32> -> tensor<?x32xf32>
  %y = readkv.project %x, %matrices[%head] : tensor<?x32xf32>, memref<2x32x32xf32> -> tensor<?x32xf32>
  return
}

// CHECK-LABEL: @map(
func.func @map(%column: tensor<4x1xf32>, %work_item: tensor<1x?xf32>) {
  // CHECK: %[[ALL:.*]]:3 = readkv.map [each, sum, max] (%arg0, %arg1) : (tensor<4x1xf32>, tensor<1x?xf32>) -> (tensor<4x?xf32>, tensor<4x1xf32>, tensor<4x1xf32>) {
  // CHECK-NEXT: ^bb0(%[[A:.*]]: f32, %[[B:.*]]: f32, %{{.*}}: i32, %{{.*}}: i32):
  // CHECK-NEXT: readkv.yield %[[A]], %[[B]], %[[B]] : f32, f32, f32
  %all:3 = readkv.map [each, sum, max] (%column, %work_item)
      : (tensor<4x1xf32>, tensor<1x?xf32>) -> (tensor<4x?xf32>, tensor<4x1xf32>, tensor<4x1xf32>) {
  ^bb0(%a: f32, %b: f32, %r: i32, %c: i32):
    readkv.yield %a, %b, %b : f32, f32, f32
  }
  // CHECK: readkv.map [norm] (%[[ALL]]#0) : (tensor<4x?xf32>) -> tensor<1x?xf32>
  %norm = readkv.map [norm] (%all#0) : (tensor<4x?xf32>) -> tensor<1x?xf32> {
  ^bb0(%a: f32, %r: i32, %c: i32):
    readkv.yield %a : f32
  }
  // CHECK: readkv.map [each] () : () -> tensor<1x?xi32>
  %positions = readkv.map [each] () : () -> tensor<1x?xi32> {
  ^bb0(%r: i32, %c: i32):
    readkv.yield %c : i32
  }
  return
}

// CHECK-LABEL: @arrays(
func.func @arrays(%array: memref<?x?xbf16>, %i: i32, %j: i32, %padding: f32) {
  // CHECK: %[[X:.*]] = readkv.load %arg0[%arg1, %arg2] along [1, 0] : memref<?x?xbf16> -> tensor<4x?xf32>
  %x = readkv.load %array[%i, %j] along [1, 0] : memref<?x?xbf16> -> tensor<4x?xf32>
  // CHECK: readkv.load %arg0[%arg1, %arg2] along [-1, 1] padding %arg3 :
  %y = readkv.load %array[%i, %j] along [-1, 1] padding %padding : memref<?x?xbf16> -> tensor<1x8xf32>
  // CHECK: readkv.store %[[X]], %arg0[%arg2, %arg1] along [0, 1] : tensor<4x?xf32>, memref<?x?xbf16>
  readkv.store %x, %array[%j, %i] along [0, 1] : tensor<4x?xf32>, memref<?x?xbf16>
  return
}

// CHECK-LABEL: @periods(
func.func @periods(%array: memref<?x?x?xf32>, %i: i32) {
  // CHECK: readkv.load {{.*}} along [0, 2, 1] period 4 :
  %x = readkv.load %array[%i, %i, %i] along [0, 2, 1] period 4 : memref<?x?x?xf32> -> tensor<8x16xf32>
  // CHECK: readkv.store {{.*}} along [1, 2, 0] period 2 :
  readkv.store %x, %array[%i, %i, %i] along [1, 2, 0] period 2 : tensor<8x16xf32>, memref<?x?x?xf32>
  return
}
