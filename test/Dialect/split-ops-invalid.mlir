// RUN: readkv-opt %s --split-input-file --verify-diagnostics

func.func @body_without_a_range(%n: index) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%work_item: i32):
    // expected-error @below {{expects a body that takes a start, a begin and an end, all i32}}
    readkv.splits {
    ^bb0(%start: i32):
      readkv.yield
    }
  }
  return
}

// -----

func.func @nothing_yielded(%n: index) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%work_item: i32):
    // expected-error @below {{expects a body that yields 1 values}}
    %stack = readkv.splits -> tensor<?x4x1xf32> {
    ^bb0(%start: i32, %begin: i32, %end: i32):
      readkv.yield
    }
  }
  return
}

// -----

func.func @stack_of_another_shape(%n: index, %x: tensor<2x1xf32>) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%work_item: i32):
    // expected-error @below {{expects a stack of 'tensor<2x1xf32>'}}
    %stack = readkv.splits -> tensor<?x4x1xf32> {
    ^bb0(%start: i32, %begin: i32, %end: i32):
      readkv.yield %x : tensor<2x1xf32>
    }
  }
  return
}

// -----

func.func @split_slice_outside_splits(%stack: tensor<?x4x1xf32>) {
  // expected-error @below {{must be inside readkv.splits}}
  %part = readkv.split_slice %stack : tensor<?x4x1xf32> -> tensor<4x1xf32>
  return
}

// -----

func.func @merged_norms(%partials: tensor<?x4x1xf32>) {
  // expected-error @below {{merges sums or maxima of a static shape}}
  %merged = readkv.merge <norm> %partials : tensor<?x4x1xf32> -> tensor<4x1xf32>
  return
}

// -----

func.func @two_maxima_per_head(%maxima: tensor<?x4x2xf32>, %totals: tensor<?x4x2xf32>) {
  // expected-error @below {{expects maxima of shape ?x*x1}}
  %max, %total = readkv.merge_softmax %maxima, %totals
      : (tensor<?x4x2xf32>, tensor<?x4x2xf32>) -> (tensor<4x2xf32>, tensor<4x2xf32>)
  return
}

// -----

func.func @histogram_of_channels(%weights: tensor<1x8xf32>) {
  // expected-error @below {{expects weights of shape 1x?}}
  %log_weights, %max_log_weight, %counts = readkv.histogram %weights
      : (tensor<1x8xf32>) -> (tensor<1x?xi16>, tensor<1x1xi32>, tensor<1x1664xi16>)
  return
}

// -----

func.func @log_weights_of_channels(%weights: tensor<1x?xf32>) {
  // expected-error @below {{expects log_weights of shape 1x?}}
  %log_weights, %max_log_weight, %counts = readkv.histogram %weights
      : (tensor<1x?xf32>) -> (tensor<1x8xi16>, tensor<1x1xi32>, tensor<1x1664xi16>)
  return
}

// -----

func.func @two_max_log_weights(%weights: tensor<1x?xf32>) {
  // expected-error @below {{expects max_log_weight of shape 1x1}}
  %log_weights, %max_log_weight, %counts = readkv.histogram %weights
      : (tensor<1x?xf32>) -> (tensor<1x?xi16>, tensor<1x2xi32>, tensor<1x1664xi16>)
  return
}

// -----

func.func @too_few_bins(%weights: tensor<1x?xf32>) {
  // expected-error @below {{expects counts of shape 1x1664}}
  %log_weights, %max_log_weight, %counts = readkv.histogram %weights
      : (tensor<1x?xf32>) -> (tensor<1x?xi16>, tensor<1x1xi32>, tensor<1x8xi16>)
  return
}

// -----

func.func @two_max_log_weights_per_split(%max_log_weights: tensor<?x1x2xi32>, %counts: tensor<?x1x1664xi16>, %budget: i32) {
  // expected-error @below {{expects max_log_weights of shape ?x1x1}}
  %thresholds = readkv.threshold %max_log_weights, %counts, %budget {code = #readkv.code<bits = 8>}
      : (tensor<?x1x2xi32>, tensor<?x1x1664xi16>, i32) -> tensor<?x1x3xi32>
  return
}

// -----

func.func @too_few_bins_per_split(%max_log_weights: tensor<?x1x1xi32>, %counts: tensor<?x1x8xi16>,
    %budget: i32) {
  // expected-error @below {{expects counts of shape ?x1x1664}}
  %thresholds = readkv.threshold %max_log_weights, %counts, %budget {code = #readkv.code<bits = 8>}
      : (tensor<?x1x1xi32>, tensor<?x1x8xi16>, i32) -> tensor<?x1x3xi32>
  return
}

// -----

func.func @short_thresholds(%max_log_weights: tensor<?x1x1xi32>, %counts: tensor<?x1x1664xi16>, %budget: i32) {
  // expected-error @below {{expects thresholds of shape ?x1x3}}
  %thresholds = readkv.threshold %max_log_weights, %counts, %budget {code = #readkv.code<bits = 8>}
      : (tensor<?x1x1xi32>, tensor<?x1x1664xi16>, i32) -> tensor<?x1x2xi32>
  return
}

// -----

func.func @short_threshold(%log_weights: tensor<1x?xi16>, %threshold: tensor<1x2xi32>) {
  // expected-error @below {{expects a threshold of shape 1x3}}
  %depths = readkv.assign_depths %log_weights, %threshold {code = #readkv.code<bits = 8>}
      : (tensor<1x?xi16>, tensor<1x2xi32>) -> tensor<1x?xi8>
  return
}

// -----

func.func @depths_of_channels(%log_weights: tensor<1x?xi16>, %threshold: tensor<1x3xi32>) {
  // expected-error @below {{expects a result of shape 1x?}}
  %depths = readkv.assign_depths %log_weights, %threshold {code = #readkv.code<bits = 8>}
      : (tensor<1x?xi16>, tensor<1x3xi32>) -> tensor<1x8xi8>
  return
}

// -----

func.func @split_slice_in_a_work_item_phase(%n: index, %stack: memref<?xf32>) {
  readkv.rows (%n) max_tokens %n {
  ^bb0(%work_item: i32):
    readkv.phase {
      // expected-error @below {{must be inside readkv.splits or a per_split readkv.phase}}
      %part = readkv.split_slice %stack : memref<?xf32> -> memref<?xf32>
    }
  }
  return
}

// -----

func.func @means_of_dynamic_shape(%means: tensor<?x4x?xf32>, %lses: tensor<?x4x1xf32>) {
  // expected-error @below {{merges means of a static shape}}
  %mean, %lse = readkv.merge_means %means, %lses
      : (tensor<?x4x?xf32>, tensor<?x4x1xf32>) -> (tensor<4x?xf32>, tensor<4x1xf32>)
  return
}

// -----

func.func @mismatched_head_counts(%means: tensor<?x4x64xf32>, %lses: tensor<?x2x1xf32>) {
  // expected-error @below {{expects a log-sum-exp of shape 4x1}}
  %mean, %lse = readkv.merge_means %means, %lses
      : (tensor<?x4x64xf32>, tensor<?x2x1xf32>) -> (tensor<4x64xf32>, tensor<2x1xf32>)
  return
}

// -----

func.func @mismatched_means(%means: tensor<?x4x32xf32>, %lses: tensor<?x4x1xf32>) {
  // expected-error @below {{expects a stack of 'tensor<4x64xf32>'}}
  %mean, %lse = readkv.merge_means %means, %lses
      : (tensor<?x4x32xf32>, tensor<?x4x1xf32>) -> (tensor<4x64xf32>, tensor<4x1xf32>)
  return
}

// -----

func.func @mismatched_lses(%means: tensor<?x4x64xf32>, %lses: tensor<?x2x1xf32>) {
  // expected-error @below {{expects a stack of 'tensor<4x1xf32>'}}
  %mean, %lse = readkv.merge_means %means, %lses
      : (tensor<?x4x64xf32>, tensor<?x2x1xf32>) -> (tensor<4x64xf32>, tensor<4x1xf32>)
  return
}

// -----

func.func @stacked_allocation_of_two_rows(%weights: tensor<?x2x?xf32>, %i: i32) {
  // expected-error @below {{expects weights of shape ?x1x?}}
  %depths = readkv.allocate_stacked %weights[%i to %i], %i, <bits = 8>
      : (tensor<?x2x?xf32>) -> tensor<?x2x?xi8>
  return
}

// -----

func.func @pooled_stacked_allocation_outside_rows(%weights: tensor<?x1x?xf32>, %i: i32) {
  // expected-error @below {{uses a budget group, so the last size of readkv.rows must be a constant up to 128}}
  %depths = readkv.allocate_stacked %weights[%i to %i], %i, <bits = 8> {pooled}
      : (tensor<?x1x?xf32>) -> tensor<?x1x?xi8>
  return
}

// -----

func.func @threshold_from_the_stored_depth(%max_log_weights: tensor<?x1x1xi32>, %counts: tensor<?x1x1664xi16>, %i: i32) {
  // expected-error @below {{expects 'from' to be less than the code's 4 bits, but got 4}}
  %thresholds = readkv.threshold %max_log_weights, %counts, %i {code = #readkv.code<bits = 4>, from = 4 : i32}
      : (tensor<?x1x1xi32>, tensor<?x1x1664xi16>, i32) -> tensor<?x1x3xi32>
  return
}
