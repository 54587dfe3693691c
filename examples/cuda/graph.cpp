// Captures one decode step, an append and an attend, in a CUDA graph, and replays it as the
// sequences grow. The program owns the context, the stream and all memory, as an engine would.
//
// It uses the driver API. With the runtime API, pass a cudaStream_t and cudaMalloc's pointers.
#include "../c/support.h"

#include <algorithm>
#include <cuda.h>
#include <numeric>
#include <vector>

namespace {

constexpr int kBatch = 2, kTableWidth = 2, kSteps = 4;

void checkCuda(CUresult result) {
  const char *text = "unknown error";
  if (result == CUDA_SUCCESS)
    return;
  cuGetErrorString(result, &text);
  fprintf(stderr, "CUDA: %s\n", text);
  exit(EXIT_FAILURE);
}

/// A dense array in GPU memory.
template <typename Element>
class Buffer {
public:
  Buffer(readkv_dtype dtype, const std::vector<int64_t> &shape)
      : count(std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>())) {
    checkCuda(cuMemAlloc(&address, std::max<size_t>(getByteCount(), 1)));
    array = readkv_dense_array(reinterpret_cast<void *>(address), dtype,
                               static_cast<int32_t>(shape.size()), shape.data());
  }
  Buffer(const Buffer &) = delete;
  ~Buffer() { cuMemFree(address); }

  size_t getByteCount() const { return count * sizeof(Element); }
  void write(const std::vector<Element> &content, CUstream stream) {
    checkCuda(cuMemcpyHtoDAsync(address, content.data(), getByteCount(), stream));
    checkCuda(cuStreamSynchronize(stream));
  }
  void writeRandom(CUstream stream) {
    std::vector<Element> content(count);
    std::generate(content.begin(), content.end(), generate_uniform);
    write(content, stream);
  }
  std::vector<Element> read(CUstream stream) const {
    std::vector<Element> content(count);
    checkCuda(cuMemcpyDtoHAsync(content.data(), address, getByteCount(), stream));
    checkCuda(cuStreamSynchronize(stream));
    return content;
  }

  readkv_array array;

private:
  size_t count;
  CUdeviceptr address = 0;
};

/// Returns the number of replays whose result is bit-identical to that of a direct call.
int runDecodeSteps(const readkv_plan *plan, const readkv_profile *profile, CUstream stream) {
  // The prompts end just before a page does, so the replays cross into the next.
  const int prompt = static_cast<int>(readkv_plan_page_tokens(plan)) - kSteps / 2;
  Buffer<int8_t> pages(READKV_I8, {kBatch * kTableWidth, readkv_plan_page_bytes(plan)});
  Buffer<int32_t> table(READKV_I32, {kBatch, kTableWidth}), lengths(READKV_I32, {kBatch});
  table.write({3, 0, 1, 2}, stream);
  const readkv_cache cache{profile, pages.array, table.array, lengths.array, {}};

  size_t bytes = 0;
  check_status(readkv_plan_workspace_size(plan, READKV_KERNEL_APPEND | READKV_KERNEL_ATTEND, kBatch,
                                          prompt, kTableWidth, nullptr, &bytes));
  Buffer<int8_t> workspace(READKV_I8, {static_cast<int64_t>(bytes)});
  const readkv_execution execution{workspace.array.data, bytes, stream};

  Buffer<float> prompts(READKV_F32, {kBatch, KV_HEADS, prompt, DIM});
  prompts.writeRandom(stream);
  lengths.write({prompt, prompt}, stream);
  check_status(readkv_append(plan, &cache, &prompts.array, &prompts.array, nullptr, &execution));

  Buffer<float> keys(READKV_F32, {kBatch, KV_HEADS, 1, DIM});
  Buffer<float> values(READKV_F32, {kBatch, KV_HEADS, 1, DIM});
  Buffer<float> queries(READKV_F32, {kBatch, Q_HEADS, 1, DIM});
  Buffer<float> output(READKV_F32, {kBatch, Q_HEADS, 1, DIM});
  readkv_attend_options options;
  readkv_attend_options_init(plan, &options, sizeof options);
  options.key_bits = options.value_bits = 4;
  auto step = [&] {
    check_status(readkv_append(plan, &cache, &keys.array, &values.array, nullptr, &execution));
    check_status(readkv_attend(plan, &cache, &queries.array, &output.array, &options, &execution));
  };

  // The graph fixes addresses, shapes and rates. The arrays' contents are read at each replay.
  CUgraph graph = nullptr;
  CUgraphExec replay = nullptr;
  checkCuda(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  step();
  checkCuda(cuStreamEndCapture(stream, &graph));
  checkCuda(cuGraphInstantiateWithFlags(&replay, graph, 0));

  int matchCount = 0;
  for (int index = 1; index <= kSteps; ++index) {
    for (Buffer<float> *input : {&keys, &values, &queries})
      input->writeRandom(stream);
    lengths.write({prompt + index, prompt / 2 + index}, stream); // The second sequence was cropped.
    checkCuda(cuGraphLaunch(replay, stream));
    const std::vector<float> replayed = output.read(stream);
    step();
    matchCount += replayed == output.read(stream);
  }
  checkCuda(cuGraphExecDestroy(replay));
  checkCuda(cuGraphDestroy(graph));
  return matchCount;
}

} // namespace

int main() {
  CUdevice gpu = 0;
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  checkCuda(cuInit(0));
  checkCuda(cuDeviceGet(&gpu, 0));
  checkCuda(cuDevicePrimaryCtxRetain(&context, gpu));
  checkCuda(cuCtxSetCurrent(context));
  checkCuda(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));

  // ReadKV uses the current context. Plans and profiles must be created before a capture.
  readkv_device *device = nullptr;
  check_status(readkv_device_open("cuda", nullptr, &device));
  readkv_plan *plan = create_plan(device, /*slots=*/0);
  readkv_profile *profile = create_profile(device);

  const int matchCount = runDecodeSteps(plan, profile, stream);
  printf("%d of %d replays of the graph equal a direct call\n", matchCount, kSteps);

  readkv_profile_destroy(profile);
  readkv_plan_destroy(plan);
  readkv_device_close(device);
  checkCuda(cuStreamDestroy(stream));
  checkCuda(cuDevicePrimaryCtxRelease(gpu));
  return matchCount == kSteps ? EXIT_SUCCESS : EXIT_FAILURE;
}
