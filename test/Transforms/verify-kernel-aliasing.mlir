// RUN: readkv-opt %s --split-input-file --verify-diagnostics --readkv-verify-kernel

!f32s = memref<?xf32>
func.func @array_is_loaded_and_stored(%array: !f32s) {
  %n = arith.constant 1 : index
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.span %i to %i
    // expected-note @below {{the read is here}}
    %x = readkv.load %array[%i] along [-1, 0] : !f32s -> tensor<1x?xf32>
    // expected-error @below {{writes memory that 'readkv.load' reads, which is not allowed in a kernel with a readkv.span}}
    readkv.store %x, %array[%i] along [-1, 0] : tensor<1x?xf32>, !f32s
  }
  return
}

// -----

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 128, value_digit = 2, item_major = false, blocks = 1, swizzle = 1>>
func.func @lengths_are_stored(%pages: memref<?x?xi8>, %table: memref<?x?xi32>, %lengths: memref<?xi32>) {
  // expected-note @below {{the read is here}}
  %cache = readkv.cache %pages, %table, %lengths : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32> -> !cache
  %n = arith.constant 1 : index
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.span %i to %i
    %x = readkv.load %table[%i, %i] along [-1, 0] : memref<?x?xi32> -> tensor<1x?xi32>
    // expected-error @below {{writes memory that 'readkv.cache' reads, which is not allowed in a kernel with a readkv.span}}
    readkv.store %x, %lengths[%i] along [-1, 0] : tensor<1x?xi32>, memref<?xi32>
  }
  return
}

// -----

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 128, value_digit = 2, item_major = false, blocks = 1, swizzle = 1>>
!keys = !readkv.codes<keys, !cache>
func.func @keys_are_read_and_written(%pages: memref<?x?xi8>, %table: memref<?x?xi32>, %lengths: memref<?xi32>,
    %codes: memref<?x64xi8>) {
  %cache = readkv.cache %pages, %table, %lengths : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32> -> !cache
  %n = arith.constant 1 : index
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.span %i to %i
    %keys = readkv.codes %cache[%i, %i] : !keys
    // expected-note @below {{the read is here}}
    %scales = readkv.scales %keys : (!keys) -> tensor<?x1xf32>
    %encoded = readkv.load %codes[%i, %i] along [0, 1] : memref<?x64xi8> -> tensor<?x64xi8>
    // expected-error @below {{writes memory that 'readkv.scales' reads, which is not allowed in a kernel with a readkv.span}}
    readkv.write %keys, %encoded, %scales : !keys, tensor<?x64xi8>, tensor<?x1xf32>
  }
  return
}

// -----

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 128, value_digit = 2, item_major = false, blocks = 1, swizzle = 1>>
!keys = !readkv.codes<keys, !cache>
!values = !readkv.codes<values, !cache>
func.func @keys_are_read_and_values_written(%pages: memref<?x?xi8>, %table: memref<?x?xi32>, %lengths: memref<?xi32>,
    %codes: memref<?x64xi8>) {
  %cache = readkv.cache %pages, %table, %lengths : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32> -> !cache
  %n = arith.constant 1 : index
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    readkv.span %i to %i
    %keys = readkv.codes %cache[%i, %i] : !keys
    %values = readkv.codes %cache[%i, %i] : !values
    %scales = readkv.scales %keys : (!keys) -> tensor<?x1xf32>
    %encoded = readkv.load %codes[%i, %i] along [0, 1] : memref<?x64xi8> -> tensor<?x64xi8>
    readkv.write %values, %encoded, %scales : !values, tensor<?x64xi8>, tensor<?x1xf32>
  }
  return
}

// -----

!f32s = memref<?xf32>
func.func @in_place_update_without_a_span(%array: !f32s) {
  %n = arith.constant 1 : index
  readkv.rows (%n) max_tokens %n {
  ^bb0(%i: i32):
    %x = readkv.load %array[%i] along [-1, 0] : !f32s -> tensor<1x8xf32>
    readkv.store %x, %array[%i] along [-1, 0] : tensor<1x8xf32>, !f32s
  }
  return
}
