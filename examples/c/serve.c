/* A server's loop: requests of different lengths start and finish, and share one page pool.
 *
 * Each step appends the new tokens of all running requests in one call, whether they are a whole
 * prompt or one token, and attends for the last token of each in another. There is no model: each
 * query is parallel to one key of its request, so the expected output is that token's value.
 *
 *   ./serve cpu        # or cuda
 */
#include "support.h"

#include <math.h>
#include <string.h>

enum { REQUESTS = 5, MAX_BATCH = 3, MAX_TOKENS = 1024, MAX_WIDTH = 8 };
enum { MAX_NEW = MAX_BATCH * MAX_TOKENS };

typedef float Token[KV_HEADS][DIM];

typedef struct Request {
  int prompt, steps;
  int length, page_count;
  int32_t pages[MAX_WIDTH];
  Token keys[MAX_TOKENS], values[MAX_TOKENS];
  float max_error;
} Request;

/* The arrays of one step. There is one of these on the host, and a copy on the device. */
typedef struct Step {
  int32_t page_table[MAX_BATCH][MAX_WIDTH], lengths[MAX_BATCH];
  float queries[MAX_BATCH][Q_HEADS][DIM], output[MAX_BATCH][Q_HEADS][DIM];
  int64_t slots[MAX_NEW];
  Token keys[MAX_NEW], values[MAX_NEW];
} Step;

static readkv_device *device;
static readkv_plan *plan;
static readkv_cache cache;
static readkv_execution execution;
static int page_tokens, table_width;
static Step host_step, *device_step;
static int32_t free_pages[MAX_BATCH * MAX_WIDTH];
static int free_count;

/* Everything that compiles or allocates happens here. */
static void create_engine(const char *device_name) {
  check_status(readkv_device_open(device_name, NULL, &device));
  plan = create_plan(device, /*slots=*/1);
  page_tokens = (int)readkv_plan_page_tokens(plan);
  table_width = (MAX_TOKENS + page_tokens - 1) / page_tokens;
  for (free_count = 0; free_count < MAX_BATCH * table_width; ++free_count)
    free_pages[free_count] = free_count;

  const int64_t pool_shape[] = {free_count, readkv_plan_page_bytes(plan)};
  cache.pages = readkv_dense_array(allocate_and_copy(device, pool_shape[0] * pool_shape[1], NULL),
                                   READKV_I8, 2, pool_shape);
  device_step = allocate_and_copy(device, sizeof *device_step, NULL);

  size_t append_bytes, attend_bytes;
  check_status(readkv_plan_workspace_size(plan, READKV_KERNEL_APPEND, 1, MAX_NEW, table_width, NULL,
                                          &append_bytes));
  check_status(readkv_plan_workspace_size(plan, READKV_KERNEL_ATTEND, MAX_BATCH, 1, table_width,
                                          NULL, &attend_bytes));
  execution.workspace_bytes = append_bytes > attend_bytes ? append_bytes : attend_bytes;
  execution.workspace = allocate_and_copy(device, execution.workspace_bytes, NULL);
}

static void destroy_engine(void) {
  check_status(readkv_free(device, execution.workspace));
  check_status(readkv_free(device, device_step));
  check_status(readkv_free(device, cache.pages.data));
  readkv_plan_destroy(plan);
  readkv_device_close(device);
}

/* Generates a request's next token, as new token `index` of the step. */
static void add_token(Request *request, int index) {
  const int position = request->length++;
  if (position % page_tokens == 0) /* A reused page needs no clearing. */
    request->pages[request->page_count++] = free_pages[--free_count];
  for (int head = 0; head < KV_HEADS; ++head) {
    for (int channel = 0; channel < DIM; ++channel) {
      host_step.keys[index][head][channel] = request->keys[position][head][channel] =
          generate_uniform();
      host_step.values[index][head][channel] = request->values[position][head][channel] =
          generate_uniform();
    }
  }
  host_step.slots[index] =
      (int64_t)request->pages[position / page_tokens] * page_tokens + position % page_tokens;
}

/* The token that a query head matches: the latest for head 0, and older ones for the others. */
static int get_target_token(const Request *request, int head) {
  return (request->length - 1) / (head + 1);
}

static void set_sequence_inputs(const Request *request, int sequence) {
  host_step.lengths[sequence] = request->length;
  memcpy(host_step.page_table[sequence], request->pages, sizeof request->pages);
  for (int head = 0; head < Q_HEADS; ++head)
    for (int channel = 0; channel < DIM; ++channel)
      host_step.queries[sequence][head][channel] =
          8 * request->keys[get_target_token(request, head)][head * KV_HEADS / Q_HEADS][channel];
}

/* Strides present [tokens, heads, dim] as the [1, heads, tokens, dim] that append takes. */
static readkv_array view_packed_tokens(Token *tokens, int count) {
  return (readkv_array){
      tokens, READKV_F32, 4, {1, KV_HEADS, count, DIM}, {0, DIM, KV_HEADS * DIM, 1}};
}

static void run_step(int batch, int new_tokens) {
  check_status(
      readkv_copy(device, device_step, &host_step, sizeof host_step, READKV_HOST_TO_DEVICE, NULL));

  readkv_append_options append;
  readkv_append_options_init(&append, sizeof append);
  append.slots = readkv_dense_array(device_step->slots, READKV_I64, 2, (int64_t[]){1, new_tokens});
  const readkv_array keys = view_packed_tokens(device_step->keys, new_tokens);
  const readkv_array values = view_packed_tokens(device_step->values, new_tokens);
  check_status(readkv_append(plan, &cache, &keys, &values, &append, &execution));

  readkv_attend_options attend;
  readkv_attend_options_init(plan, &attend, sizeof attend);
  attend.key_bits = 4;
  attend.value_bits = 2;
  cache.lengths = readkv_dense_array(device_step->lengths, READKV_I32, 1, (int64_t[]){batch});
  cache.page_table =
      (readkv_array){device_step->page_table, READKV_I32, 2, {batch, table_width}, {MAX_WIDTH, 1}};
  const int64_t shape[] = {batch, Q_HEADS, 1, DIM};
  const readkv_array queries = readkv_dense_array(device_step->queries, READKV_F32, 4, shape);
  const readkv_array output = readkv_dense_array(device_step->output, READKV_F32, 4, shape);
  check_status(readkv_attend(plan, &cache, &queries, &output, &attend, &execution));

  check_status(readkv_copy(device, host_step.output, device_step->output, sizeof host_step.output,
                           READKV_DEVICE_TO_HOST, NULL));
  check_status(readkv_synchronize(device, NULL));
}

static void measure_error(Request *request, int sequence) {
  for (int head = 0; head < Q_HEADS; ++head) {
    const float *expected =
        request->values[get_target_token(request, head)][head * KV_HEADS / Q_HEADS];
    float distance = 0, norm = 0;
    for (int channel = 0; channel < DIM; ++channel) {
      distance = hypotf(distance, host_step.output[sequence][head][channel] - expected[channel]);
      norm = hypotf(norm, expected[channel]);
    }
    request->max_error = fmaxf(request->max_error, isnan(distance) ? INFINITY : distance / norm);
  }
}

int main(int argc, char **argv) {
  static const int prompts[REQUESTS] = {510, 17, 255, 700, 90}, steps[REQUESTS] = {6, 2, 4, 3, 5};
  static Request requests[REQUESTS];
  Request *running[MAX_BATCH];
  int batch = 0, admitted = 0, failure_count = 0;

  create_engine(argc > 1 ? argv[1] : "cpu");
  readkv_profile *profile = create_profile(device);
  cache.profile = profile;

  for (int step = 0; batch > 0 || admitted < REQUESTS; ++step) {
    for (; batch < MAX_BATCH && admitted < REQUESTS; ++admitted) {
      requests[admitted].prompt = prompts[admitted];
      requests[admitted].steps = steps[admitted];
      running[batch++] = &requests[admitted];
    }

    int new_tokens = 0;
    printf("step %d: lengths", step);
    for (int sequence = 0; sequence < batch; ++sequence) {
      do
        add_token(running[sequence], new_tokens++);
      while (running[sequence]->length < running[sequence]->prompt);
      set_sequence_inputs(running[sequence], sequence);
      printf(" %d", running[sequence]->length);
    }
    printf("\n");
    run_step(batch, new_tokens);

    for (int sequence = batch - 1; sequence >= 0; --sequence) {
      Request *request = running[sequence];
      measure_error(request, sequence);
      if (--request->steps > 0)
        continue;
      failure_count += request->max_error > 0.05;
      while (request->page_count > 0)
        free_pages[free_count++] = request->pages[--request->page_count];
      running[sequence] = running[--batch];
    }
  }

  printf("On %s, %d of %d requests got every value within 5%%\n", readkv_device_name(device),
         REQUESTS - failure_count, REQUESTS);
  readkv_profile_destroy(profile);
  destroy_engine();
  return failure_count ? EXIT_FAILURE : EXIT_SUCCESS;
}
