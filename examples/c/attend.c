/* Stores 100 tokens in the caller's own pages, and attends to them with a mean of 3 of 8 bits.
 *
 *   cc -std=c99 attend.c $(pkg-config --cflags --libs readkv) -lm -o attend
 *   ./attend cpu        # or cuda
 */
#include "support.h"

#include <math.h>

enum { TOKENS = 100, TARGET_TOKEN = 42 };

static readkv_device *device;

static float keys[KV_HEADS][TOKENS][DIM], values[KV_HEADS][TOKENS][DIM];
static float queries[Q_HEADS][DIM], output[Q_HEADS][DIM];

/* Each query is parallel to the key of TARGET_TOKEN. */
static void generate_data(void) {
  for (int channel = 0; channel < DIM; ++channel) {
    for (int head = 0; head < KV_HEADS; ++head) {
      for (int token = 0; token < TOKENS; ++token) {
        keys[head][token][channel] = generate_uniform();
        values[head][token][channel] = generate_uniform();
      }
    }
    for (int head = 0; head < Q_HEADS; ++head)
      queries[head][channel] = 5 * keys[head * KV_HEADS / Q_HEADS][TARGET_TOKEN][channel];
  }
}

static void print_closest_value(void) {
  int closest = 0;
  float min_distance = INFINITY;
  for (int token = 0; token < TOKENS; ++token) {
    float distance = 0;
    for (int channel = 0; channel < DIM; ++channel)
      distance = hypotf(distance, output[0][channel] - values[0][token][channel]);
    if (distance < min_distance) {
      min_distance = distance;
      closest = token;
    }
  }
  printf("On %s the output is closest to token %d, at a distance of %.3f\n",
         readkv_device_name(device), closest, min_distance);
}

int main(int argc, char **argv) {
  generate_data();
  check_status(readkv_device_open(argc > 1 ? argv[1] : "cpu", NULL, &device));
  readkv_profile *profile = create_profile(device);
  readkv_plan *plan = create_plan(device, /*slots=*/0);

  /* One sequence, whose tokens fit in one page. */
  const int64_t page_bytes = readkv_plan_page_bytes(plan);
  const int32_t page_index = 0, length = TOKENS;
  const readkv_cache cache = {
      .profile = profile,
      .pages = readkv_dense_array(allocate_and_copy(device, page_bytes, NULL), READKV_I8, 2,
                                  (int64_t[]){1, page_bytes}),
      .page_table = readkv_dense_array(allocate_and_copy(device, sizeof page_index, &page_index),
                                       READKV_I32, 2, (int64_t[]){1, 1}),
      .lengths = readkv_dense_array(allocate_and_copy(device, sizeof length, &length), READKV_I32,
                                    1, (int64_t[]){1})};

  readkv_execution execution = {NULL, 0, NULL};
  check_status(readkv_plan_workspace_size(plan, READKV_KERNEL_APPEND | READKV_KERNEL_ATTEND, 1,
                                          TOKENS, 1, NULL, &execution.workspace_bytes));
  execution.workspace = allocate_and_copy(device, execution.workspace_bytes, NULL);

  const int64_t kv_shape[] = {1, KV_HEADS, TOKENS, DIM}, query_shape[] = {1, Q_HEADS, 1, DIM};
  const readkv_array k =
      readkv_dense_array(allocate_and_copy(device, sizeof keys, keys), READKV_F32, 4, kv_shape);
  const readkv_array v =
      readkv_dense_array(allocate_and_copy(device, sizeof values, values), READKV_F32, 4, kv_shape);
  const readkv_array q = readkv_dense_array(allocate_and_copy(device, sizeof queries, queries),
                                            READKV_F32, 4, query_shape);
  const readkv_array out = readkv_dense_array(allocate_and_copy(device, sizeof output, NULL),
                                              READKV_F32, 4, query_shape);

  readkv_attend_options options;
  readkv_attend_options_init(plan, &options, sizeof options);
  options.key_bits = 4;
  options.value_bits = 2;
  check_status(readkv_append(plan, &cache, &k, &v, NULL, &execution));
  check_status(readkv_attend(plan, &cache, &q, &out, &options, &execution));
  check_status(readkv_copy(device, output, out.data, sizeof output, READKV_DEVICE_TO_HOST, NULL));
  check_status(readkv_synchronize(device, NULL));
  print_closest_value();

  void *const memory[] = {cache.pages.data,
                          cache.page_table.data,
                          cache.lengths.data,
                          execution.workspace,
                          k.data,
                          v.data,
                          q.data,
                          out.data};
  for (size_t i = 0; i < sizeof memory / sizeof *memory; ++i)
    check_status(readkv_free(device, memory[i]));
  readkv_plan_destroy(plan);
  readkv_profile_destroy(profile);
  readkv_device_close(device);
  return EXIT_SUCCESS;
}
