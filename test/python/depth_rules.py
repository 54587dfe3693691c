"""The depth rules that tests give to the compiler."""

from pathlib import Path

EXAMPLE_PATH = Path(__file__).parents[2] / "examples/depth_rule.mlir"
KEY_ARGUMENTS = "%weight: f32, %index: i32, %head: i32, %rate: f32"
VALUE_ARGUMENTS = (
    "%weight: f32, %attention: f32, %index: i32, %distance: i32, %head: i32, %rate: f32"
)
# Both results range from below 0 to above 8, and take odd values.
INDEX_RULE = f"""
func.func @key_depth(%depth: i32, {KEY_ARGUMENTS}) -> i32 {{
  %c13 = arith.constant 13 : i32
  %offset = arith.fptosi %rate : f32 to i32
  %sum = arith.addi %index, %head : i32
  %remainder = arith.remsi %sum, %c13 : i32
  %result = arith.subi %remainder, %offset : i32
  return %result : i32
}}
func.func @value_depth(%depth: i32, {VALUE_ARGUMENTS}) -> i32 {{
  %c300 = arith.constant 300 : i32
  %c13 = arith.constant 13 : i32
  %offset = arith.fptosi %rate : f32 to i32
  %sum = arith.addi %index, %head : i32
  %remainder = arith.remsi %sum, %c13 : i32
  %shifted = arith.subi %remainder, %offset : i32
  %is_recent = arith.cmpi slt, %distance, %c13 : i32
  %result = arith.select %is_recent, %c300, %shifted : i32
  return %result : i32
}}
"""
# The key depth is -inf, NaN or +inf before its conversion, for the indices below, at and above 1.
NON_FINITE_RULE = f"""
func.func @key_depth(%depth: i32, {KEY_ARGUMENTS}) -> i32 {{
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %channel = arith.sitofp %index : i32 to f32
  %shifted = arith.subf %channel, %one : f32
  %quotient = arith.divf %shifted, %zero : f32
  %result = arith.fptosi %quotient : f32 to i32
  return %result : i32
}}
func.func @value_depth(%depth: i32, {VALUE_ARGUMENTS}) -> i32 {{
  %offset = arith.constant 8.0 : f32
  %logarithm = math.log2 %weight : f32
  %sum = arith.addf %logarithm, %offset : f32
  %result = arith.fptosi %sum : f32 to i32
  return %result : i32
}}
"""
IDENTITY_RULE = f"""
func.func @key_weight({KEY_ARGUMENTS}) -> f32 {{ return %weight : f32 }}
func.func @value_weight({VALUE_ARGUMENTS}) -> f32 {{ return %weight : f32 }}
func.func @value_depth(%depth: i32, {VALUE_ARGUMENTS}) -> i32 {{ return %depth : i32 }}
"""
CONSTANT_RULE = f"""
func.func @key_depth(%depth: i32, {KEY_ARGUMENTS}) -> i32 {{
  %c8 = arith.constant 8 : i32
  return %c8 : i32
}}
func.func @value_depth(%depth: i32, {VALUE_ARGUMENTS}) -> i32 {{
  %c6 = arith.constant 6 : i32
  return %c6 : i32
}}
"""
