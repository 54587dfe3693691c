/* Helpers of the examples: errors, device memory, a profile, a plan and random numbers. */
#ifndef READKV_EXAMPLES_SUPPORT_H
#define READKV_EXAMPLES_SUPPORT_H

#include <readkv/readkv.h>

#include <stdio.h>
#include <stdlib.h>

enum { Q_HEADS = 4, KV_HEADS = 2, DIM = 64 };

static inline void check_status(readkv_status status) {
  if (status != READKV_OK) {
    fprintf(stderr, "%s\n", readkv_last_error());
    exit(EXIT_FAILURE);
  }
}

/* Device memory, with a copy of `content` if that is not NULL. */
static inline void *allocate_and_copy(readkv_device *device, size_t bytes, const void *content) {
  void *memory;
  check_status(readkv_allocate(device, bytes, &memory));
  if (content) /* NOLINTNEXTLINE(modernize-use-nullptr): this is C too. */
    check_status(readkv_copy(device, memory, content, bytes, READKV_HOST_TO_DEVICE, NULL));
  return memory;
}

/* A rotation suits random data. A model needs a fitted profile, from readkv_profile_load. */
static inline readkv_profile *create_profile(readkv_device *device) {
  readkv_profile *profile;
  check_status(readkv_profile_create_rotation(device, KV_HEADS, DIM, DIM, 0, &profile));
  return profile;
}

/* Append and attend, in float32. With `slots`, each append passes its tokens' slots. */
static inline readkv_plan *create_plan(readkv_device *device, int slots) {
  readkv_plan_options options;
  readkv_plan_options_init(&options, sizeof options);
  options.q_heads = Q_HEADS;
  options.kv_heads = KV_HEADS;
  options.key_dim = options.value_dim = DIM;
  options.kernels = READKV_KERNEL_APPEND | READKV_KERNEL_ATTEND;
  options.slots = slots;
  readkv_plan *plan;
  check_status(readkv_plan_create(device, &options, &plan));
  return plan;
}

/* Uniformly distributed from -1 to 1. */
static inline float generate_uniform(void) {
  static uint32_t state;
  state = state * 1664525 + 1013904223;
  return (float)(state >> 8) / (1 << 23) - 1;
}

#endif /* READKV_EXAMPLES_SUPPORT_H */
