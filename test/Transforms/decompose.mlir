// RUN: readkv-opt %s --readkv-decompose | FileCheck %s --implicit-check-not='readkv.{{attention|append|dequantize|splits}}'

!cache = !readkv.cache<heads = 2, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 6>>
!mixed = !readkv.cache<heads = 2, key_dim = 64, value_dim = 64, keys = <bits = 8>, values = <bits = 5>>
!queries = memref<?x8x?x64xf16>
!tokens = memref<?x2x?x64xf32>
!means = memref<2x64xf32>
!bases = memref<2x64x64xf32>

// CHECK-LABEL: @attention_is_two_products_around_a_softmax(
// CHECK-SAME: %[[Q:arg3]]: {{.*}}, %[[OUT:arg4]]: {{.*}}, %[[BASIS:arg6]]: {{.*}}, %[[DECODER:arg7]]:
// CHECK: readkv.rows {{.*}} max_tokens %{{[^ ]*}} {
// CHECK: readkv.span
// CHECK: %[[QUERIES:.*]] = readkv.load %[[Q]][{{.*}} -> tensor<4x64xf32>
// CHECK: %[[FOLDED:.*]] = readkv.project %[[QUERIES]], %[[BASIS]][
// CHECK: %[[KEY_DEPTHS:.*]] = readkv.allocate {{.*}}<bits = 8, kind = uniform>{{.*}} -> tensor<1x64xi8>
// CHECK: %[[KEYS:.*]] = readkv.prefix_read %{{.*}}, %[[KEY_DEPTHS]] {{.*}}!keys
// CHECK: readkv.prefix_dot %[[FOLDED]], %[[KEYS]]
// CHECK: readkv.softmax %{{.*}} {coarse}
// CHECK: %[[VALUE_DEPTHS:.*]] = readkv.allocate binned {{.*}}<bits = 6, kind = uniform>{{.*}} -> tensor<1x?xi8>
// CHECK: %[[VALUES:.*]] = readkv.prefix_read %{{.*}}, %[[VALUE_DEPTHS]] {{.*}}!values
// CHECK: %[[MIXED:.*]] = readkv.prefix_dot %{{.*}}, %[[VALUES]]
// CHECK: %[[MEAN:.*]] = readkv.map [each] (%[[MIXED]],
// CHECK: readkv.project %[[MEAN]], %[[DECODER]][
// CHECK: readkv.store %{{.*}}, %[[OUT]][
func.func @attention_is_two_products_around_a_softmax(
    %pages: memref<?x?xi8>, %table: memref<?x?xi32>, %lengths: memref<?xi32>, %q: !queries,
    %out: !queries, %m: !means, %basis: !bases, %decoder: !bases, %bits: f64, %scale: f32) {
  %cache = readkv.cache %pages, %table, %lengths
      : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32> -> !cache
  readkv.attention (%cache : !cache) queries(%q : !queries) output(%out : !queries)
      keys(%m, %basis : !means, !bases) values(%m, %decoder : !means, !bases)
      bits(%bits, %bits) scale(%scale) budget <head>
  return
}

// Key depths are chosen once per work item, and value depths in each split.
// CHECK-LABEL: @split_budgets_put_both_products_in_one_splits(
// CHECK: readkv.rows {{.*}} interleaved {
// CHECK: %[[KEY_DEPTHS:.*]] = readkv.allocate {{.*}} -> tensor<1x64xi8>
// CHECK: %[[PARTIALS:.*]]:2 = readkv.splits -> tensor<?x4x64xf32>, tensor<?x4x1xf32>
// CHECK: readkv.prefix_read %{{.*}}, %[[KEY_DEPTHS]]
// CHECK: readkv.prefix_dot {{.*}}!keys
// CHECK: %{{.*}}, %[[LSE:.*]] = readkv.softmax %{{[^ ]*}} :
// CHECK: readkv.allocate binned
// CHECK: readkv.prefix_dot {{.*}}!values
// CHECK: readkv.yield %{{.*}}, %[[LSE]] : tensor<4x64xf32>, tensor<4x1xf32>
// CHECK: %[[MEAN:.*]], %{{.*}} = readkv.merge_means %[[PARTIALS]]#0, %[[PARTIALS]]#1
// CHECK: readkv.project %[[MEAN]]
func.func @split_budgets_put_both_products_in_one_splits(
    %pages: memref<?x?xi8>, %table: memref<?x?xi32>, %lengths: memref<?xi32>, %q: !queries,
    %m: !means, %basis: !bases, %bits: f64, %scale: f32) {
  %cache = readkv.cache %pages, %table, %lengths
      : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32> -> !cache
  readkv.attention (%cache : !cache) queries(%q : !queries) output(%q : !queries)
      keys(%m, %basis : !means, !bases) values(%m, %basis : !means, !bases)
      bits(%bits, %bits) scale(%scale)
  return
}

// CHECK-LABEL: @the_full_reader_ignores_the_budget(
// CHECK: readkv.rows {{.*}} interleaved {
// CHECK-NOT: readkv.allocate
// CHECK: readkv.splits
// CHECK-NOT: readkv.allocate
// CHECK: readkv.merge_means
func.func @the_full_reader_ignores_the_budget(
    %pages: memref<?x?xi8>, %table: memref<?x?xi32>, %lengths: memref<?xi32>, %q: !queries,
    %m: !means, %basis: !bases, %bits: f64, %scale: f32) {
  %cache = readkv.cache %pages, %table, %lengths
      : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32> -> !cache
  readkv.attention (%cache : !cache) queries(%q : !queries) output(%q : !queries)
      keys(%m, %basis : !means, !bases) values(%m, %basis : !means, !bases)
      bits(%bits, %bits) scale(%scale) reader <full> budget <head>
  return
}

// CHECK-LABEL: @pooling_overrides_split_budgets(
// CHECK: readkv.rows {{.*}} max_tokens %{{[^ ]*}} {
// CHECK-COUNT-2: readkv.allocate {{.*}}pooled
func.func @pooling_overrides_split_budgets(
    %pages: memref<?x?xi8>, %table: memref<?x?xi32>, %lengths: memref<?xi32>, %q: !queries,
    %m: !means, %basis: !bases, %bits: f64, %scale: f32) {
  %cache = readkv.cache %pages, %table, %lengths
      : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32> -> !cache
  readkv.attention (%cache : !cache) queries(%q : !queries) output(%q : !queries)
      keys(%m, %basis : !means, !bases) values(%m, %basis : !means, !bases)
      bits(%bits, %bits) scale(%scale) pooled
  return
}

// CHECK-LABEL: @the_restricted_reader_starts_at_one_digit(
// CHECK-COUNT-2: readkv.allocate {{.*}}kind = uniform> from 2 :
func.func @the_restricted_reader_starts_at_one_digit(
    %pages: memref<?x?xi8>, %table: memref<?x?xi32>, %lengths: memref<?xi32>, %q: !queries,
    %m: !means, %basis: !bases, %bits: f64, %scale: f32) {
  %cache = readkv.cache %pages, %table, %lengths
      : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32> -> !cache
  readkv.attention (%cache : !cache) queries(%q : !queries) output(%q : !queries)
      keys(%m, %basis : !means, !bases) values(%m, %basis : !means, !bases)
      bits(%bits, %bits) scale(%scale) reader <restricted> budget <head>
  return
}

// CHECK-LABEL: @odd_value_bits_select_the_lloyd_tree_for_both_sides(
// CHECK: readkv.allocate {{.*}}<bits = 8, kind = lloyd> from 1 :
// CHECK: readkv.allocate {{.*}}<bits = 5, kind = lloyd> from 1 :
func.func @odd_value_bits_select_the_lloyd_tree_for_both_sides(
    %pages: memref<?x?xi8>, %table: memref<?x?xi32>, %lengths: memref<?xi32>, %q: !queries,
    %m: !means, %basis: !bases, %bits: f64, %scale: f32) {
  %cache = readkv.cache %pages, %table, %lengths
      : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32> -> !mixed
  readkv.attention (%cache : !mixed) queries(%q : !queries) output(%q : !queries)
      keys(%m, %basis : !means, !bases) values(%m, %basis : !means, !bases)
      bits(%bits, %bits) scale(%scale) reader <restricted> budget <head>
  return
}

// CHECK-LABEL: @only_recent_keys_are_read_at_full_depth(
// CHECK: readkv.splits
// CHECK: readkv.prefix_dot {{.*}}!keys{{.*}}, i32) -> tensor<4x?xf32>
// CHECK: readkv.prefix_dot {{.*}}!values{{>*}}) -> tensor<4x64xf32>
func.func @only_recent_keys_are_read_at_full_depth(
    %pages: memref<?x?xi8>, %table: memref<?x?xi32>, %lengths: memref<?xi32>, %q: !queries,
    %out: !queries, %m: !means, %basis: !bases, %bits: f64, %scale: f32, %recent: i32) {
  %cache = readkv.cache %pages, %table, %lengths
      : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32> -> !cache
  readkv.attention (%cache : !cache) queries(%q : !queries) output(%out : !queries)
      keys(%m, %basis : !means, !bases) values(%m, %basis : !means, !bases)
      bits(%bits, %bits) scale(%scale) recent(%recent)
  return
}

// CHECK-LABEL: @append_encodes_each_side_in_its_own_code(
// CHECK: readkv.rows {{.*}} floating
// CHECK: readkv.project
// CHECK: %[[KEYS:.*]] = readkv.encode %{{.*}}, <bits = 8, kind = uniform>
// CHECK: readkv.write %{{.*}}, %[[KEYS]], %{{.*}} : !keys
// CHECK: readkv.project
// CHECK: %[[VALUES:.*]] = readkv.encode %{{.*}}, <bits = 6, kind = uniform>
// CHECK: readkv.write %{{.*}}, %[[VALUES]], %{{.*}} : !values
func.func @append_encodes_each_side_in_its_own_code(
    %pages: memref<?x?xi8>, %table: memref<?x?xi32>, %lengths: memref<?xi32>, %x: !tokens,
    %m: !means, %b: !bases, %scaled: i32) {
  %cache = readkv.cache %pages, %table, %lengths
      : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32> -> !cache
  readkv.append (%cache : !cache) keys(%x, %m, %b : !tokens, !means, !bases)
      values(%x, %m, %b : !tokens, !means, !bases) token_scales(%scaled)
  return
}

// CHECK-LABEL: @dequantize_applies_the_basis(
// CHECK: %[[KEYS:.*]] = readkv.decode {{.*}}!keys
// CHECK: readkv.project %[[KEYS]]
// CHECK: readkv.store %{{.*}}, %arg3[
// CHECK: %[[VALUES:.*]] = readkv.decode {{.*}}!values
// CHECK: readkv.project %[[VALUES]]
// CHECK: readkv.store %{{.*}}, %arg4[
func.func @dequantize_applies_the_basis(
    %pages: memref<?x?xi8>, %table: memref<?x?xi32>, %lengths: memref<?xi32>, %k: !tokens,
    %v: !tokens, %m: !means, %b: !bases, %bits: i32) {
  %cache = readkv.cache %pages, %table, %lengths
      : memref<?x?xi8>, memref<?x?xi32>, memref<?xi32> -> !cache
  readkv.dequantize (%cache : !cache) keys(%k, %m, %b : !tokens, !means, !bases)
      values(%v, %m, %b : !tokens, !means, !bases) bits(%bits)
  return
}
