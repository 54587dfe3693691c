// RUN: readkv-opt %s --split-input-file --readkv-expand-cpu-math \
// RUN:   | FileCheck %s --implicit-check-not='{{math.exp2|arith.extf|arith.truncf}}'

module attributes {readkv.target = #readkv.target<chip = "host">} {

// CHECK-LABEL: @exp2_is_a_polynomial(
// CHECK: math.fma
func.func @exp2_is_a_polynomial(%x: vector<4xf32>) -> vector<4xf32> {
  %power = math.exp2 %x : vector<4xf32>
  return %power : vector<4xf32>
}

// CHECK-LABEL: @an_approximate_exp2_is_a_conversion(
// CHECK: math.fma
// CHECK-NOT: math.fma
// CHECK: arith.fptosi
// CHECK-NEXT: arith.bitcast
func.func @an_approximate_exp2_is_a_conversion(%x: vector<4xf32>) -> vector<4xf32> {
  %power = math.exp2 %x fastmath<afn> : vector<4xf32>
  return %power : vector<4xf32>
}

// CHECK-LABEL: @halves_convert_as_integers(
// CHECK: arith.bitcast {{.*}} : i16 to f16
// CHECK: arith.bitcast {{.*}} : i32 to f32
func.func @halves_convert_as_integers(%x: f32) -> f32 {
  %narrow = arith.truncf %x : f32 to f16
  %wide = arith.extf %narrow : f16 to f32
  return %wide : f32
}

}

// -----

module attributes {readkv.target = #readkv.target<chip = "host", features = "+f16c">} {

// CHECK-LABEL: @f16c_converts_float16_but_not_bfloat16(
// CHECK: arith.truncf %arg0 : f32 to f16
// CHECK: arith.bitcast {{.*}} : i16 to bf16
func.func @f16c_converts_float16_but_not_bfloat16(%x: f32) -> (f16, bf16) {
  %half = arith.truncf %x : f32 to f16
  %brain = arith.truncf %x : f32 to bf16
  return %half, %brain : f16, bf16
}

}
