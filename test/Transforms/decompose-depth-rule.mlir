// RUN: cat %{examples}/attention.mlir %s | readkv-opt --readkv-set-target=target=sm_90 \
// RUN:   --readkv-decompose | FileCheck %s --implicit-check-not=func.func --implicit-check-not=balanced
// RUN: cat %{examples}/attention.mlir %{examples}/depth_rule.mlir \
// RUN:   | readkv-opt --readkv-pipeline=target=sm_90 | FileCheck %s --check-prefix=LOWERED

// CHECK: func.func @attend
// LOWERED: llvm.func @attend_0

// A weight function feeds the allocation, which takes square roots.
// CHECK:      %[[ROOTS:.*]] = readkv.map [each] () : () -> tensor<1x128xf32>
// CHECK-NEXT: ^bb0(%{{.*}}: i32, %[[CHANNEL:.*]]: i32):
// CHECK-NEXT:   arith.sitofp %[[CHANNEL]]
// CHECK:        math.sqrt
// CHECK:      %[[KEY_DEPTHS:.*]] = readkv.allocate roots %[[ROOTS]],
// CHECK:      readkv.splits
// CHECK:      readkv.prefix_read %{{.*}}, %[[KEY_DEPTHS]] :
func.func @key_weight(%weight: f32, %index: i32, %head: i32, %rate: f32) -> f32 {
  %result = arith.sitofp %index : i32 to f32
  return %result : f32
}

// A depth function that ignores %depth needs no allocation. No op may give poison, and the result
// is clamped and rounded down to whole digits.
// CHECK-NOT:  readkv.allocate
// CHECK:      %[[ATTENTION:.*]] = readkv.map [column_sum]
// CHECK:      %[[DEPTHS:.*]] = readkv.map [each] (%[[ATTENTION]]) {{.*}} -> tensor<1x?xi8>
// CHECK:        %[[IS_NAN:.*]] = arith.cmpf uno
// CHECK:        %[[FINITE:.*]] = arith.select %[[IS_NAN]]
// CHECK:        %[[INTEGER:.*]] = arith.fptosi %[[FINITE]]
// CHECK:        %[[COUNT:.*]] = arith.minui %{{.*}}, %c31_i32
// CHECK:        %[[SHIFTED:.*]] = arith.shli %[[INTEGER]], %[[COUNT]] : i32
// CHECK:        %[[LOW:.*]] = arith.maxsi %[[SHIFTED]], %c0_i32
// CHECK:        %[[HIGH:.*]] = arith.minsi %[[LOW]], %c8_i32
// CHECK:        arith.andi %[[HIGH]], %c-2_i32
// CHECK-NOT:  readkv.allocate
// CHECK:      readkv.prefix_read %{{.*}}, %[[DEPTHS]] :
func.func @value_depth(%depth: i32, %weight: f32, %attention: f32, %index: i32, %distance: i32,
                       %head: i32, %rate: f32) -> i32 {
  %integer = arith.fptosi %attention : f32 to i32
  %result = arith.shli %integer, %head overflow<nsw> : i32
  return %result : i32
}
