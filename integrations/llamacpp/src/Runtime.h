#pragma once

#include "Error.h"
#include "GraphInspection.h"

#include <readkv/readkv.h>

#include <compare>
#include <initializer_list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace readkv::llamacpp {

/// The page size of the uniform code. A llama.cpp cell is the slot with the same index.
constexpr int64_t kPageTokens = READKV_BLOCK_TOKENS;

inline void checkStatus(readkv_status status) {
  if (status != READKV_OK)
    exitWithError(readkv_last_error());
}

inline readkv_array createArray(const void *data, readkv_dtype dtype,
                                std::initializer_list<int64_t> sizes) {
  return readkv_dense_array(const_cast<void *>(data), dtype, sizes.size(), sizes.begin());
}

struct Geometry {
  int32_t kvHeads, keyDim, valueDim;
  auto operator<=>(const Geometry &) const = default;
};

/// The process's ReadKV device, profile file, settings and plans.
class Runtime {
public:
  /// Reads the environment at the first call.
  static Runtime &get();

  /// Sets how many OpenMP threads run the calling thread's kernels.
  static void setThreadCount(int count);

  /// The plan for appending to slots and for dequantizing.
  const readkv_plan *getStoragePlan(Geometry geometry);
  const readkv_plan *getAttentionPlan(Geometry geometry, int32_t queryHeads, bool hasMask);

  readkv_profile_options getLayerProfile(int layerIndex) const;
  bool isSensitive(int layerIndex) const;
  /// Exits unless the profile was fitted to a layer with this signature.
  void checkSignature(int layerIndex, const LayerSignature &signature) const;

  readkv_device *getDevice() const { return device; }
  double getTolerance() const { return tolerance; }
  bool isCompact() const { return compact; }
  /// The first 64 bits of the profile file's checksum.
  uint64_t getProfileId() const { return profileId; }

private:
  Runtime();
  void parseMetadata();
  const readkv_plan *getPlan(Geometry geometry, int32_t queryHeads, bool hasMask);

  std::string profilePath, modelName;
  readkv_profile_file *profileFile = nullptr;
  readkv_device *device = nullptr;
  std::vector<LayerSignature> signatures;
  uint64_t profileId = 0;
  double tolerance;
  bool compact = false;
  std::mutex planMutex;
  std::map<std::tuple<Geometry, int32_t, bool>, readkv_plan *> plans;
};

/// Scratch memory for one backend's ReadKV calls.
class Workspace {
public:
  readkv_execution reserve(const readkv_plan *plan, uint32_t kernel, int64_t batchSize,
                           int64_t tokenCount, int64_t tableWidth);

private:
  struct alignas(128) Block {
    char bytes[128];
  };
  std::vector<Block> blocks;
};

} // namespace readkv::llamacpp
