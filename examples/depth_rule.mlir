// A depth rule. The standard kernel inlines these functions, for any head count and dimension.
//
//   cache.attend(q, read_bits=3, depth_rule=Path("examples/depth_rule.mlir").read_text())
//   readkv eval MODEL --text FILE --depth-rule examples/depth_rule.mlir --rows rule:8,3 default:8,3

// Allocate key bits by the square root of the standard weight, which spreads them more evenly.
func.func @key_weight(%weight: f32, %index: i32, %head: i32, %rate: f32) -> f32 {
  %root = math.sqrt %weight : f32
  return %root : f32
}

// Read 8 bits of the latest 16 values, and none of a value that gets under 5% of an even share of
// the attention. The others keep the depth that the allocation gave them.
func.func @value_depth(%depth: i32, %weight: f32, %attention: f32, %index: i32, %distance: i32,
                       %head: i32, %rate: f32) -> i32 {
  %c0 = arith.constant 0 : i32
  %c8 = arith.constant 8 : i32
  %c16 = arith.constant 16 : i32
  %threshold = arith.constant 0.05 : f32
  %is_recent = arith.cmpi slt, %distance, %c16 : i32
  %is_negligible = arith.cmpf olt, %attention, %threshold : f32
  %pruned = arith.select %is_negligible, %c0, %depth : i32
  %result = arith.select %is_recent, %c8, %pruned : i32
  return %result : i32
}
