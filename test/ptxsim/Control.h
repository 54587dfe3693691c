// The simulator's exports besides the CUDA driver API. None needs cuInit or a context. A variable
// in parentheses sets the initial value from the environment.
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// Sets every counter to zero. A watched range stays watched.
void readkv_ptxsim_reset_stats(void);

/// Returns the counters as JSON (see machine/Statistics.h), valid until the next call of this
/// function. They are also written at exit to the file READKV_PTXSIM_STATS.
const char *readkv_ptxsim_stats(void);

/// Seeds the schedule of warps and blocks. Each launch increments the seed (READKV_PTXSIM_SEED).
void readkv_ptxsim_set_seed(uint64_t seed);

/// Counts loads from this range of device memory separately. `bytes` = 0 clears the range.
void readkv_ptxsim_watch(uint64_t address, uint64_t bytes);

/// Selects a chip of driver/Chip.cpp, such as "sm_86". Returns 1 for an unknown name and 0
/// otherwise (READKV_PTXSIM_CHIP).
int readkv_ptxsim_set_chip(const char *name);

/// Sets the result of cuDriverGetVersion, which determines the highest supported PTX version
/// (READKV_PTXSIM_DRIVER_VERSION).
void readkv_ptxsim_set_driver_version(int version);

/// Sets the number of devices, 1 or 2. Returns 1 for any other count and 0 otherwise
/// (READKV_PTXSIM_DEVICES).
int readkv_ptxsim_set_device_count(int count);

/// If `stub` is nonzero, every driver function fails as in the toolkit's stub library
/// (READKV_PTXSIM_STUB).
void readkv_ptxsim_set_stub(int stub);

/// If `check` is nonzero, launches detect races between blocks in global memory
/// (READKV_PTXSIM_GLOBAL_RACES).
void readkv_ptxsim_check_global_races(int check);

/// Sets how many warp instructions a block may run before its launch times out
/// (READKV_PTXSIM_INSTRUCTION_LIMIT).
void readkv_ptxsim_set_instruction_limit(uint64_t limit);

/// Makes the next call of an exported driver function do nothing and return `error`. `function`
/// includes any `_v2` suffix.
void readkv_ptxsim_fail_next(const char *function, int error);

#ifdef __cplusplus
}
#endif
