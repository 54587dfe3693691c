// Runs a GGUF model on text that it samples itself, and writes the inputs of its attention layers:
//   LAYER.keys, LAYER.values, LAYER.queries   f32 [tokens, sequences, heads, dim]
//   recording.json                            the shapes, and each layer's signature
#include "Error.h"
#include "GraphInspection.h"

#include <llama-cpp.h>
#include <nlohmann/json.hpp>

#include <bit>
#include <filesystem>
#include <fstream>
#include <random>

namespace readkv::llamacpp {
namespace {

constexpr int kSequenceCount = 4, kTokenCount = 256;
// RoPE makes key statistics depend on the position. So positions jump after each run of this many
// tokens, and the runs together cover the model's whole range.
constexpr int kRunTokens = 16;

class Recorder {
public:
  explicit Recorder(std::filesystem::path directory) : directory(std::move(directory)) {}

  /// ggml's evaluation callback: selects nodes if `isQuery`, and else receives a computed one.
  static bool observeNode(ggml_tensor *node, bool isQuery, void *recorder) {
    const bool isAttention = node->op == GGML_OP_FLASH_ATTN_EXT;
    if (!isAttention && node->op != GGML_OP_SET_ROWS)
      return false;
    const auto name = parseCacheName(isAttention ? *node->src[1] : *node);
    if (name && !isQuery)
      static_cast<Recorder *>(recorder)->recordNode(*node, *name);
    return name.has_value();
  }

  void writeIndex(int layerCount) const {
    require(!layers.empty(), "the model has no attention layer with a KV cache");
    const nlohmann::json index{
        {"sequence_count", kSequenceCount}, {"layer_count", layerCount}, {"layers", layers}};
    std::ofstream file(directory / "recording.json");
    require(bool(file << index << std::flush), "cannot write to ", directory);
  }

private:
  void recordNode(const ggml_tensor &node, CacheName name) {
    const std::string layerName = std::to_string(name.layerIndex);
    nlohmann::json &layer = layers[layerName];
    const ggml_tensor &source = *node.src[0];
    if (node.op == GGML_OP_FLASH_ATTN_EXT) {
      layer["query_heads"] = source.ne[2];
      layer["kv_heads"] = node.src[1]->ne[2];
      layer["key_dim"] = node.src[1]->ne[0];
      layer["value_dim"] = node.src[2]->ne[0];
      layer["scale"] = std::bit_cast<float>(node.op_params[0]);
      appendTensor(layerName + ".queries", source);
      return;
    }
    if (name.isKeys && !layer.contains("signature"))
      layer["signature"] = std::bit_cast<std::array<float, sizeof(LayerSignature) / sizeof(float)>>(
          computeSignature(source));
    appendTensor(layerName + (name.isKeys ? ".keys" : ".values"), source);
  }

  void appendTensor(const std::string &name, const ggml_tensor &tensor) const {
    require(tensor.type == GGML_TYPE_F32, name, ": expected f32, got ",
            ggml_type_name(tensor.type));
    std::ofstream file(directory / name, std::ios::binary | std::ios::app);
    for (int64_t slice = 0; slice < tensor.ne[3]; ++slice)
      for (int64_t row = 0; row < tensor.ne[1]; ++row)
        for (int64_t head = 0; head < tensor.ne[2]; ++head)
          file.write(static_cast<const char *>(tensor.data) + slice * tensor.nb[3] +
                         head * tensor.nb[2] + row * tensor.nb[1],
                     tensor.ne[0] * sizeof(float));
    require(bool(file.flush()), "cannot write ", directory / name);
  }

  std::filesystem::path directory;
  nlohmann::json layers = nlohmann::json::object();
};

/// The offset of a run's positions. Each run has its own stratum of the range.
llama_pos sampleOffset(int sequence, int run, int positionLimit, std::mt19937 &rng) {
  const double stratum = run * kSequenceCount + sequence + rng() / 0x1p32;
  return stratum / (kSequenceCount * kTokenCount / kRunTokens) *
         std::max(positionLimit - kTokenCount, 0);
}

void sampleText(const llama_model *model, llama_context *context) {
  const llama_vocab *vocabulary = llama_model_get_vocab(model);
  const llama_sampler_ptr sampler(llama_sampler_init_dist(/*seed=*/0));
  const std::unique_ptr<llama_batch_ext, decltype(&llama_batch_ext_free)> batch(
      llama_batch_ext_init(context), llama_batch_ext_free);
  llama_memory_t memory = llama_get_memory(context);
  std::mt19937 rng(0);
  std::array<llama_token, kSequenceCount> tokens;
  std::array<llama_pos, kSequenceCount> offsets{};
  for (llama_token &token : tokens)
    token = llama_vocab_get_add_bos(vocabulary) ? llama_vocab_bos(vocabulary)
                                                : rng() % llama_vocab_n_tokens(vocabulary);
  for (int step = 0; step < kTokenCount; ++step) {
    llama_batch_ext_clear(batch.get());
    for (int sequence = 0; sequence < kSequenceCount; ++sequence) {
      // The first token is the attention sink, and stays at position 0.
      if (step % kRunTokens == 2) {
        const llama_pos offset =
            sampleOffset(sequence, step / kRunTokens, llama_model_n_ctx_train(model), rng);
        // A batch must continue from the last position, so the last token moves with the run.
        if (llama_memory_can_shift(memory))
          llama_memory_seq_add(memory, sequence, offsets[sequence] + step - 1, -1,
                               offset - offsets[sequence]);
        offsets[sequence] = offset;
      }
      const llama_pos position = offsets[sequence] + step;
      const int index = llama_batch_ext_add_token(batch.get(), sequence, tokens[sequence]);
      llama_batch_ext_set_pos(batch.get(), index, &position);
      llama_batch_ext_set_output_logits(batch.get(), index, true);
    }
    const int status = llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch.get());
    require(status == 0, "llama_process failed with status ", status, " at token ", step);
    for (int sequence = 0; sequence < kSequenceCount; ++sequence)
      tokens[sequence] = llama_sampler_sample(sampler.get(), context, sequence);
  }
}

void recordModel(const char *modelPath, const char *outputDirectory, int threadCount) {
  llama_log_set(
      [](ggml_log_level level, const char *text, void *) {
        if (level == GGML_LOG_LEVEL_ERROR)
          std::fputs(text, stderr);
      },
      nullptr);
  ggml_backend_load_all();
  llama_backend_init();
  llama_model_params modelParameters = llama_model_default_params();
  // The recorder reads tensors from host memory.
  ggml_backend_dev_t noDevices[] = {nullptr};
  modelParameters.devices = noDevices;
  const llama_model_ptr model(llama_model_load_from_file(modelPath, modelParameters));
  require(model != nullptr, "cannot load the GGUF model '", modelPath, "'");

  Recorder recorder(outputDirectory);
  llama_context_params parameters = llama_context_default_params();
  parameters.n_ctx = kSequenceCount * kTokenCount;
  parameters.n_seq_max = kSequenceCount;
  parameters.n_threads = parameters.n_threads_batch = threadCount;
  parameters.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
  parameters.cb_eval = Recorder::observeNode;
  parameters.cb_eval_user_data = &recorder;
  const llama_context_ptr context(llama_init_from_model(model.get(), parameters));
  require(context != nullptr, "cannot create a context for '", modelPath, "'");
  sampleText(model.get(), context.get());
  recorder.writeIndex(llama_model_n_layer(model.get()));
}

} // namespace
} // namespace readkv::llamacpp

int main(int argc, char **argv) {
  readkv::llamacpp::require(argc == 4 && std::atoi(argv[3]) > 0,
                            "usage: readkv-gguf-record MODEL OUTPUT_DIRECTORY THREAD_COUNT");
  readkv::llamacpp::recordModel(argv[1], argv[2], std::atoi(argv[3]));
}
