// The settings of a profile file: which layers it has, and how each is to be read.
#pragma once

#include "file/Safetensors.h"
#include "profile/Rates.h"

#include <nlohmann/json_fwd.hpp>

namespace readkv {

class ReadPolicy {
public:
  /// The rates that were chosen for one mean rate and storage.
  struct RateChoice {
    readkv_bit_pair storedBits;
    double readBits;
    readkv_bit_pair rates;
  };

  struct LayerSettings {
    bool tokenScales = true;
    readkv_bit_pair fittedBits{};
    double logitNoise = 0;
    std::vector<RateChoice> rateChoices;
  };

  explicit ReadPolicy(const safetensors::Metadata &metadata);

  int32_t getLayerCount() const { return layerCount; }
  int32_t getRecent() const { return recent; }
  bool hasLayer(int32_t layer) const { return layers.contains(layer); }
  /// Rejects a layer without keys.
  const LayerSettings &getLayer(int32_t layer) const;

  readkv_bit_pair getRates(int32_t layer, double readBits, readkv_bit_pair storedBits) const;
  bool isSensitive(int32_t layer, double keyBits) const;

private:
  std::map<int32_t, LayerSettings> layers;
  int32_t layerCount = 0;
  int32_t recent = 0;
  std::optional<double> keyLead;
};

/// Parse and validate settings that profile files and cache files share.
readkv_bit_pair parseStoredBits(const nlohmann::json &pair);
ReadPolicy::LayerSettings parseLayerSettings(const nlohmann::json &fields);

} // namespace readkv
