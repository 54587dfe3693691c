#include "profile/ReadPolicy.h"

#include "file/Json.h"
#include "support/Error.h"

#include <charconv>
#include <cmath>
#include <fmt/ranges.h>

namespace readkv {
namespace {

using Json = nlohmann::json;

constexpr int32_t kMaxLayerCount = 1 << 20;
/// Above this, quantization noise dominates the attention weights.
constexpr double kMaxLogitNoise = 1;

Json parseMetadataEntry(const safetensors::Metadata &metadata, const std::string &name) {
  const auto entry = metadata.find(name);
  return entry == metadata.end() ? Json::object()
                                 : parseJsonObject("the metadata entry " + name, entry->second);
}

int32_t parseLayerIndex(const std::string &text) {
  int32_t index = -1;
  std::from_chars(text.data(), text.data() + text.size(), index);
  require(index >= 0 && index < kMaxLayerCount && std::to_string(index) == text,
          "a layer's index must be an integer from 0 to {}, but is {}", kMaxLayerCount - 1, text);
  return index;
}

readkv_bit_pair parseBitPair(std::string_view name, const Json &pair) {
  require(pair.is_array() && pair.size() == 2, "{} must be a [key, value] pair, but is {}", name,
          pair.dump());
  return {pair[0].get<double>(), pair[1].get<double>()};
}

} // namespace

readkv_bit_pair parseStoredBits(const Json &pair) {
  const readkv_bit_pair storedBits = parseBitPair("stored_bits", pair);
  checkStoredBits("stored_bits", storedBits);
  return storedBits;
}

ReadPolicy::LayerSettings parseLayerSettings(const Json &fields) {
  ReadPolicy::LayerSettings settings;
  settings.tokenScales = fields.at("token_scales").get<bool>();
  if (const Json pair = fields.value("stored_bits", Json()); !pair.is_null())
    settings.fittedBits = parseStoredBits(pair);
  settings.logitNoise = fields.value("logit_noise", 0.0);
  requireRange("logit_noise", settings.logitNoise, 0, INFINITY);
  for (const Json &choice : fields.value("splits", Json::array())) {
    const readkv_bit_pair storedBits = parseStoredBits(choice.at("stored_bits"));
    const readkv_bit_pair rates = parseBitPair("rates", choice.at("rates"));
    requireRange("the key rate", rates.key, 0, storedBits.key);
    requireRange("the value rate", rates.value, 0, storedBits.value);
    settings.rateChoices.push_back({storedBits, choice.at("read_bits").get<double>(), rates});
  }
  return settings;
}

ReadPolicy::ReadPolicy(const safetensors::Metadata &metadata) {
  const Json layerSettings = parseMetadataEntry(metadata, "layers");
  for (const auto &[index, fields] : layerSettings.items())
    layers[parseLayerIndex(index)] = parseLayerSettings(fields);
  require(!layers.empty(), "expected settings for at least one layer, got none");
  layerCount = layers.rbegin()->first + 1;
  if (metadata.contains("model"))
    layerCount =
        parseInteger("the model's layer count", parseMetadataEntry(metadata, "model").at("layers"),
                     layerCount, kMaxLayerCount);

  const Json reading = parseMetadataEntry(metadata, "reading");
  recent = parseInteger("recent", reading.value("recent", Json(0)), 0, READKV_MAX_RECENT);
  if (const Json lead = reading.value("key_lead", Json()); !lead.is_null()) {
    keyLead = lead.get<double>();
    requireRange("key_lead", *keyLead, 0, kMaxStoredBits);
  }
}

const ReadPolicy::LayerSettings &ReadPolicy::getLayer(int32_t layer) const {
  if (hasLayer(layer))
    return layers.at(layer);
  std::vector<int32_t> indices;
  indices.reserve(layers.size());
  for (const auto &entry : layers)
    indices.push_back(entry.first);
  fail(READKV_INVALID_ARGUMENT, "layer must be one of {}, which store keys, but is {}", indices,
       layer);
}

readkv_bit_pair ReadPolicy::getRates(int32_t layer, double readBits,
                                     readkv_bit_pair storedBits) const {
  requireRange("layer", layer, 0, layerCount - 1);
  if (hasLayer(layer))
    for (const RateChoice &choice : getLayer(layer).rateChoices)
      if (choice.readBits == readBits && isEqual(choice.storedBits, storedBits))
        return choice.rates;
  return splitRate(readBits, storedBits, keyLead);
}

bool ReadPolicy::isSensitive(int32_t layer, double keyBits) const {
  // A lower rate counts as READKV_NOISE_BITS: it accepts more noise in every layer.
  const double limit = kMaxLogitNoise * std::exp2(std::fmax(keyBits - READKV_NOISE_BITS, 0));
  return hasLayer(layer) && getLayer(layer).logitNoise > limit;
}

} // namespace readkv
