// RUN: readkv-opt %s --split-input-file --verify-diagnostics

func.func @too_few_coordinates(%n: index) {
  // expected-error @below {{expects one i32 coordinate for each of its 2 sizes}}
  readkv.rows (%n, %n) max_tokens %n {
  ^bb0(%work_item: i32):
  }
  return
}

// -----

func.func @two_spans(%n: index) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%work_item: i32):
    readkv.span %work_item to %work_item
    // expected-error @below {{may occur only once in a readkv.rows}}
    readkv.span %work_item to %work_item
  }
  return
}

// -----

func.func @tokens_without_a_span(%n: index, %array: memref<?xf32>) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%work_item: i32):
    // expected-error @below {{has a dimension of tokens, but no readkv.span comes before it}}
    %x = readkv.load %array[%work_item] along [-1, 0] : memref<?xf32> -> tensor<1x?xf32>
  }
  return
}

// -----

func.func @tokens_by_tokens(%n: index, %array: memref<?xf32>) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%work_item: i32):
    readkv.span %work_item to %work_item
    // expected-error @below {{may have one dimension of tokens}}
    %x = readkv.load %array[%work_item] along [-1, 0] : memref<?xf32> -> tensor<?x?xf32>
  }
  return
}

// -----

func.func @empty_tensor(%n: index, %array: memref<?xf32>) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%work_item: i32):
    // expected-error @below {{expects sizes from 1 to 16384}}
    %x = readkv.load %array[%work_item] along [-1, 0] : memref<?xf32> -> tensor<1x0xf32>
  }
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 32, keys = <bits = 8>, values = <bits = 8>>
!keys = !readkv.codes<keys, !cache>
func.func @cache_from_an_argument(%cache: !cache, %i: i32) {
  // expected-error @below {{expects a cache defined by readkv.cache}}
  %keys = readkv.codes %cache[%i, %i] : !keys
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 32, keys = <bits = 8>, values = <bits = 8>>
!keys = !readkv.codes<keys, !cache>
func.func @scales_of_channels(%keys: !keys) {
  // expected-error @below {{expects a result of shape 1x?}}
  %scales = readkv.scales %keys : (!keys) -> tensor<1x64xf32>
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 32, keys = <bits = 8>, values = <bits = 8>>
!keys = !readkv.codes<keys, !cache>
func.func @two_scales_per_token(%keys: !keys) {
  // expected-error @below {{expects a result of shape ?x1}}
  %scales = readkv.scales %keys : (!keys) -> tensor<?x2xf32>
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 32, keys = <bits = 8>, values = <bits = 8>>
!keys = !readkv.codes<keys, !cache>
func.func @prefixes_of_the_other_side(%keys: !keys, %depths: tensor<1x64xi8>) {
  // expected-error @below {{expects prefixes of}}
  %prefixes = readkv.prefix_read %keys, %depths
      : (!keys, tensor<1x64xi8>) -> !readkv.prefixes<!readkv.codes<values, !cache>>
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 32, keys = <bits = 8>, values = <bits = 8>>
!keys = !readkv.codes<keys, !cache>
func.func @key_depths_by_token(%keys: !keys, %depths: tensor<1x?xi8>) {
  // expected-error @below {{expects depths of shape 1x64}}
  %prefixes = readkv.prefix_read %keys, %depths
      : (!keys, tensor<1x?xi8>) -> !readkv.prefixes<!keys>
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 32, keys = <bits = 8>, values = <bits = 8>>
!keys = !readkv.codes<keys, !cache>
func.func @too_many_heads(%weights: tensor<65x64xf32>, %prefixes: !readkv.prefixes<!keys>) {
  // expected-error @below {{expects weights for 1 to 64 heads}}
  %dots = readkv.prefix_dot %weights, %prefixes
      : (tensor<65x64xf32>, !readkv.prefixes<!keys>) -> tensor<65x?xf32>
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 32, keys = <bits = 8>, values = <bits = 8>>
!keys = !readkv.codes<keys, !cache>
func.func @too_few_weights(%weights: tensor<4x32xf32>, %prefixes: !readkv.prefixes<!keys>) {
  // expected-error @below {{expects weights of shape 4x64}}
  %dots = readkv.prefix_dot %weights, %prefixes
      : (tensor<4x32xf32>, !readkv.prefixes<!keys>) -> tensor<4x?xf32>
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 32, keys = <bits = 8>, values = <bits = 8>>
!keys = !readkv.codes<keys, !cache>
func.func @key_dots_by_channel(%weights: tensor<4x64xf32>, %prefixes: !readkv.prefixes<!keys>) {
  // expected-error @below {{expects a result of shape 4x?}}
  %dots = readkv.prefix_dot %weights, %prefixes
      : (tensor<4x64xf32>, !readkv.prefixes<!keys>) -> tensor<4x64xf32>
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 32, keys = <bits = 8>, values = <bits = 8>>
!keys = !readkv.codes<keys, !cache>
func.func @transposed_decode_result(%prefixes: !readkv.prefixes<!keys>) {
  // expected-error @below {{expects a result of shape ?x64}}
  %centroids = readkv.decode %prefixes : (!readkv.prefixes<!keys>) -> tensor<64x?xf32>
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 32, keys = <bits = 8>, values = <bits = 8>>
!keys = !readkv.codes<keys, !cache>
func.func @too_few_codes(%keys: !keys, %codes: tensor<?x32xi8>, %scales: tensor<?x1xf32>) {
  // expected-error @below {{expects codes of shape ?x64}}
  readkv.write %keys, %codes, %scales : !keys, tensor<?x32xi8>, tensor<?x1xf32>
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 32, keys = <bits = 8>, values = <bits = 8>>
!keys = !readkv.codes<keys, !cache>
func.func @scales_in_a_row(%keys: !keys, %codes: tensor<?x64xi8>, %scales: tensor<1x?xf32>) {
  // expected-error @below {{expects scales of shape ?x1}}
  readkv.write %keys, %codes, %scales : !keys, tensor<?x64xi8>, tensor<1x?xf32>
  return
}

// -----

func.func @two_rows_of_weights(%weights: tensor<2x8xf32>, %budget: i32) {
  // expected-error @below {{expects weights of shape 1x*}}
  %depths = readkv.allocate %weights, %budget, <bits = 8> : (tensor<2x8xf32>) -> tensor<2x8xi8>
  return
}

// -----

func.func @binned_channels(%weights: tensor<1x8xf32>, %budget: i32) {
  // expected-error @below {{expects weights of shape 1x?}}
  %depths = readkv.allocate binned %weights, %budget, <bits = 8>
      : (tensor<1x8xf32>) -> tensor<1x8xi8>
  return
}

// -----

func.func @softmax_over_channels(%logits: tensor<4x8xf32>) {
  // expected-error @below {{expects logits of shape 4x?}}
  %p, %lse = readkv.softmax %logits : (tensor<4x8xf32>) -> (tensor<4x8xf32>, tensor<4x1xf32>)
  return
}

// -----

func.func @probabilities_for_other_heads(%logits: tensor<4x?xf32>) {
  // expected-error @below {{expects probabilities of shape 4x?}}
  %p, %lse = readkv.softmax %logits : (tensor<4x?xf32>) -> (tensor<2x?xf32>, tensor<4x1xf32>)
  return
}

// -----

func.func @log_sum_exp_in_a_row(%logits: tensor<4x?xf32>) {
  // expected-error @below {{expects a log-sum-exp of shape 4x1}}
  %p, %lse = readkv.softmax %logits : (tensor<4x?xf32>) -> (tensor<4x?xf32>, tensor<1x4xf32>)
  return
}

// -----

func.func @odd_dimension(%x: tensor<4x24xf32>, %b: memref<1x24x24xf32>, %head: i32) {
  // expected-error @below {{expects a multiple of 16 columns}}
  %y = readkv.project %x, %b[%head] : tensor<4x24xf32>, memref<1x24x24xf32> -> tensor<4x24xf32>
  return
}

// -----

func.func @projection_that_drops_rows(%x: tensor<4x32xf32>, %b: memref<1x32x32xf32>, %head: i32) {
  // expected-error @below {{expects a result of shape 4x32}}
  %y = readkv.project %x, %b[%head] : tensor<4x32xf32>, memref<1x32x32xf32> -> tensor<2x32xf32>
  return
}

// -----

func.func @matrices_of_another_dimension(%x: tensor<4x32xf32>, %b: memref<1x64x64xf32>,
    %head: i32) {
  // expected-error @below {{expects matrices of shape *x32x32}}
  %y = readkv.project %x, %b[%head] : tensor<4x32xf32>, memref<1x64x64xf32> -> tensor<4x32xf32>
  return
}

// -----

func.func @too_few_indices(%array: memref<?x?xf32>, %i: i32) {
  // expected-error @below {{expects an index for each dimension of}}
  %x = readkv.load %array[%i] along [0, 1] : memref<?x?xf32> -> tensor<4x8xf32>
  return
}

// -----

func.func @one_axis_twice(%array: memref<?x?xf32>, %i: i32) {
  // expected-error @below {{expects two different axes of}}
  %x = readkv.load %array[%i, %i] along [1, 1] : memref<?x?xf32> -> tensor<4x8xf32>
  return
}

// -----

func.func @axis_beyond_the_rank(%array: memref<?x?xf32>, %i: i32) {
  // expected-error @below {{expects two different axes of}}
  %x = readkv.load %array[%i, %i] along [0, 2] : memref<?x?xf32> -> tensor<4x8xf32>
  return
}

// -----

func.func @padded_integers(%array: memref<?x?xi8>, %i: i32, %padding: f32) {
  // expected-error @below {{takes padding only for floats}}
  %x = readkv.load %array[%i, %i] along [0, 1] padding %padding : memref<?x?xi8> -> tensor<4x8xi8>
  return
}

// -----

func.func @floats_into_integers(%x: tensor<1x8xf32>, %array: memref<?xi32>, %i: i32) {
  // expected-error @below {{cannot convert between}}
  readkv.store %x, %array[%i] along [-1, 0] : tensor<1x8xf32>, memref<?xi32>
  return
}

// -----

func.func @period_without_its_axis(%array: memref<?x?xf32>, %i: i32) {
  // expected-error @below {{expects a positive period and a third axis for it}}
  %x = readkv.load %array[%i, %i] along [0, 1] period 2 : memref<?x?xf32> -> tensor<4x8xf32>
  return
}

// -----

func.func @span_after_a_tensor(%n: index, %array: memref<?xf32>) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%work_item: i32):
    %x = readkv.load %array[%work_item] along [-1, 0] : memref<?xf32> -> tensor<1x8xf32>
    // expected-error @below {{must precede all tensors of its readkv.rows}}
    readkv.span %work_item to %work_item
  }
  return
}

// -----

func.func @span_fits_without_a_span(%n: index) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%work_item: i32):
    // expected-error @below {{must follow a readkv.span}}
    %fits = readkv.span_fits
  }
  return
}

// -----

func.func @partners_among_channels(%x: tensor<1x8xf32>) {
  // expected-error @below {{expects an input of shape 1x?}}
  %swapped = readkv.partner %x : (tensor<1x8xf32>) -> tensor<1x8xf32>
  return
}

// -----

func.func @scalar_of_a_column(%x: tensor<4x1xf32>) {
  // expected-error @below {{expects an input of shape 1x1}}
  %element = readkv.scalar %x : (tensor<4x1xf32>) -> f32
  return
}

// -----

func.func @initial_depth_equals_stored_depth(%weights: tensor<1x8xf32>, %budget: i32) {
  // expected-error @below {{expects 'from' to be less than the code's 4 bits}}
  %depths = readkv.allocate %weights, %budget, <bits = 4> from 4
      : (tensor<1x8xf32>) -> tensor<1x8xi8>
  return
}

// -----

func.func @dynamic_budget_group_size(%n: index, %weights: tensor<1x8xf32>, %budget: i32) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%work_item: i32):
    // expected-error @below {{uses a budget group, so the last size of readkv.rows must be a constant}}
    %depths = readkv.allocate pooled %weights, %budget, <bits = 8>
        : (tensor<1x8xf32>) -> tensor<1x8xi8>
  }
  return
}

// -----

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 32, keys = <bits = 8>, values = <bits = 8>>
!values = !readkv.codes<values, !cache>
func.func @latest_values(%weights: tensor<4x?xf32>, %prefixes: !readkv.prefixes<!values>, %n: i32) {
  // expected-error @below {{supports the latest operand only for keys}}
  %dots = readkv.prefix_dot %weights, %prefixes, %n
      : (tensor<4x?xf32>, !readkv.prefixes<!values>, i32) -> tensor<4x32xf32>
  return
}

// -----

func.func @odd_initial_uniform_depth(%weights: tensor<1x8xf32>, %budget: i32) {
  // expected-error @below {{must start at a whole digit of the uniform code, but starts at 1 bits}}
  %depths = readkv.allocate %weights, %budget, <bits = 8, kind = uniform> from 1
      : (tensor<1x8xf32>) -> tensor<1x8xi8>
  return
}

// -----

func.func @exact_allocation_in_a_split(%weights: tensor<1x?xf32>) {
  %n = arith.constant 2 : index
  readkv.rows (%n) max_tokens %n {
  ^bb0(%work_item: i32):
    readkv.span %work_item to %work_item
    readkv.splits {
    ^bb0(%start: i32, %begin: i32, %end: i32):
      // expected-error @below {{must be binned, and not pooled, inside readkv.splits}}
      %depths = readkv.allocate %weights, %work_item, <bits = 8>
          : (tensor<1x?xf32>) -> tensor<1x?xi8>
      readkv.yield
    }
  }
  return
}

// -----

func.func @pooled_allocation_in_a_split(%weights: tensor<1x?xf32>) {
  %n = arith.constant 2 : index
  readkv.rows (%n) max_tokens %n {
  ^bb0(%work_item: i32):
    readkv.span %work_item to %work_item
    readkv.splits {
    ^bb0(%start: i32, %begin: i32, %end: i32):
      // expected-error @below {{must be binned, and not pooled, inside readkv.splits}}
      %depths = readkv.allocate binned pooled %weights, %work_item, <bits = 8>
          : (tensor<1x?xf32>) -> tensor<1x?xi8>
      readkv.yield
    }
  }
  return
}

// -----

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>>
!keys = !readkv.codes<keys, !cache>
func.func @lloyd_codes_in_a_uniform_cache(%keys: !keys, %z: tensor<?x64xf32>, %scales: tensor<?x1xf32>) {
  %codes = readkv.encode %z, <bits = 8, kind = lloyd> : (tensor<?x64xf32>) -> tensor<?x64xi8>
  // expected-error @below {{expects codes of #readkv.code<bits = 8, kind = uniform>, but got #readkv.code<bits = 8, kind = lloyd>}}
  readkv.write %keys, %codes, %scales : !keys, tensor<?x64xi8>, tensor<?x1xf32>
  return
}

// -----

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 128, value_digit = 2, item_major = false, blocks = 1, swizzle = 1>>
!values = !readkv.codes<values, !cache>
func.func @token_dot_of_values(%weights: tensor<4x64xf32>, %prefixes: !readkv.prefixes<!values>, %i: i32) {
  // expected-error @below {{expects keys, in a readkv.rows that has a readkv.span}}
  %dots, %scales = readkv.token_dot %weights, %prefixes, %i
      : (tensor<4x64xf32>, !readkv.prefixes<!values>, i32) -> (tensor<4x16xf32>, tensor<1x16xf32>)
  return
}

// -----

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 128, value_digit = 2, item_major = false, blocks = 1, swizzle = 1>>
!keys = !readkv.codes<keys, !cache>
!prefixes = !readkv.prefixes<!keys>
func.func @token_dot_of_all_tokens(%weights: tensor<4x64xf32>, %prefixes: !prefixes, %i: i32) {
  // expected-error @below {{expects dots of a static shape}}
  %dots, %scales = readkv.token_dot %weights, %prefixes, %i
      : (tensor<4x64xf32>, !prefixes, i32) -> (tensor<4x?xf32>, tensor<1x?xf32>)
  return
}

// -----

func.func @compact_tokens(%weights: tensor<1x?xf32>, %budget: i32) {
  // expected-error @below {{takes a compact code only for channels, from a depth of at most 4}}
  %depths = readkv.allocate %weights, %budget, <bits = 8, compact = true> : (tensor<1x?xf32>) -> tensor<1x?xi8>
  return
}

// -----

!cache = !readkv.cache<heads = 1, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 8>,
    layout = <page_tokens = 128, value_digit = 2, item_major = false, blocks = 1, swizzle = 1>>
!keys = !readkv.codes<keys, !cache>
func.func @slots_of_an_argument(%cache: !cache, %i: i32) {
  // expected-error @below {{expects a cache defined by readkv.cache}}
  %keys = readkv.slots %cache[%i] : !keys
  return
}
