// DEFINE: %{gpu} = readkv-opt %S/Inputs/key-dots.mlir --readkv-set-target=target=sm_90 --readkv-specialize-layout
// DEFINE: %{cpu} = readkv-opt %S/Inputs/key-dots.mlir --readkv-set-target=cpu=haswell --readkv-specialize-layout
// DEFINE: %{tuning} = --readkv-select-schedule=tuning

// RUN: %{gpu} --readkv-select-schedule | FileCheck %s --check-prefix=CHOSEN
// CHOSEN: schedule <lanes = 32, subgroups = 4, {{.*}}, lane_elements = 4,

// The tile follows the split, and what is not named stays.
// RUN: %{gpu} %{tuning}=split_tokens=512,lane_elements=2,fetch_steps=3,launches=4,resident_threads=128 \
// RUN:   | FileCheck %s --check-prefix=TUNED
// TUNED: subgroups = 4, split_tokens = 512, tile_tokens = 512, {{.*}}, lane_elements = 2, fetch_steps = 3, launches = 4, resident_threads = 128>

// RUN: for bad in lanes=16 key_run key_run=long key_run=99999999999; do \
// RUN:   not %{gpu} %{tuning}=subgroups=2,$bad 2>&1 | FileCheck %s --check-prefix=FORM -DBAD=$bad || exit 1; done
// FORM: error: {{.*}} expects a tuning of NAME=NUMBER, with one of fetch_steps, {{.*}}, value_run, but got '[[BAD]]'

// RUN: not %{gpu} %{tuning}=fetch_steps=9 2>&1 | FileCheck %s --check-prefix=RANGE
// RANGE: error: {{.*}} fetch_steps must be from 1 to 8, but is 9

// RUN: not %{cpu} %{tuning}=value_run=512 2>&1 | FileCheck %s --check-prefix=TARGET
// TARGET: error: {{.*}} needs key_run and value_run <= 256 on a CPU, but got 160 and 512

// A kernel without a prefix_dot is left alone.
// RUN: readkv-opt %s --readkv-set-target=target=sm_90 %{tuning}=subgroups=2 | FileCheck %s --check-prefix=CHOSEN
func.func @kernel() {
  %one = arith.constant 1 : index
  readkv.rows (%one) max_tokens %one {
  ^bb0(%work_item: i32):
  }
  return
}
