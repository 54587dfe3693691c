// RUN: readkv-opt %s --split-input-file --verify-diagnostics --readkv-specialize-layout

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 32, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 512, value_digit = 4, item_major = false, blocks = 4, swizzle = 8>>
module attributes {readkv.target = #readkv.target<chip = "sm_90">} {
  func.func @cpu_layout_on_a_gpu(%pages: memref<?x?xi8>, %table: memref<?x?xi32>,
      %lengths: memref<?xi32>) {
    // expected-error @below {{but this target needs}}
    %cache = readkv.cache %pages, %table, %lengths
        : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32> -> !cache
    return
  }
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 32, keys = <bits = 8>, values = <bits = 8>>
module attributes {readkv.target = #readkv.target<chip = "sm_90">} {
  func.func @small_pages(%pages: memref<?x4096xi8>, %table: memref<?x?xi32>,
      %lengths: memref<?xi32>) {
    // expected-error @below {{bytes, but got 4096}}
    %cache = readkv.cache %pages, %table, %lengths
        : memref<?x4096xi8>, memref<?x?xi32>, memref<?xi32> -> !cache
    return
  }
}

// -----

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 128, value_digit = 2, item_major = false, blocks = 1, swizzle = 1>>
module attributes {readkv.target = #readkv.target<chip = "sm_90">} {
  func.func @allocated_pages(%table: memref<?x?xi32>, %lengths: memref<?xi32>, %n: index) {
    %pages = memref.alloc(%n, %n) : memref<?x?xi8>
    // expected-error @below {{expects pages that are an argument of the kernel}}
    %cache = readkv.cache %pages, %table, %lengths : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32> -> !cache
    return
  }
}

// -----

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 128, value_digit = 2, item_major = false, blocks = 1, swizzle = 1>>
module attributes {readkv.target = #readkv.target<chip = "sm_90">} {
  func.func @query_of_an_argument(%cache: !cache) {
    // expected-error @below {{expects a cache defined by readkv.cache}}
    %capacity = readkv.capacity %cache : !cache
    return
  }
}
