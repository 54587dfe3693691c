#include "kernel/LaunchData.h"

#include "support/Error.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

namespace readkv {
namespace {

using Json = nlohmann::json;

constexpr ElementType kElementTypes[] = {{"f32", 4, READKV_F32},   {"f16", 2, READKV_F16},
                                         {"bf16", 2, READKV_BF16}, {"i8", 1, READKV_I8},
                                         {"i16", 2, READKV_I16},   {"i32", 4, READKV_I32},
                                         {"i64", 8, READKV_I64},   {"f64", 8, std::nullopt}};

const ElementType *parseType(const std::string &name) {
  const auto *type = std::ranges::find(kElementTypes, name, &ElementType::name);
  if (type == std::end(kElementTypes))
    fail(READKV_INTERNAL_ERROR, "launch data names the unknown type {}", name);
  return type;
}

std::vector<int64_t> parseExtents(const Json &list) {
  std::vector<int64_t> extents;
  for (const Json &extent : list)
    extents.push_back(extent.is_null() ? kAny : extent == "dense" ? kDense : extent.get<int64_t>());
  return extents;
}

Parameter parseParameter(const Json &json, size_t word) {
  Parameter parameter{
      json.at("name"), parseType(json.at("type")), json.contains("shape"), {}, {}, word};
  if (parameter.isArray) {
    parameter.sizes = parseExtents(json.at("shape"));
    parameter.strides = parseExtents(json.at("strides"));
    require(parameter.sizes.size() <= READKV_MAX_RANK,
            "{} may have at most {} dimensions, but has {}", parameter.name, READKV_MAX_RANK,
            parameter.sizes.size());
  }
  return parameter;
}

Count parseCount(const Json &json, const std::vector<Parameter> &parameters) {
  Count count{json.at("factor"), json.at("offset"), {}};
  for (const Json &size : json.at("dims"))
    count.sizes.push_back({parameters.at(size.at(0)).getSizeWordIndex(size.at(1)), size.at(2)});
  return count;
}

CodeMap parseCodeMap(const Json &json) {
  CodeMap map{json.at("items"),        json.at("outputs"),
              json.at("item_stride"),  json.at("scales_offset"),
              json.at("digit_bits"),   json.at("digit_offsets"),
              json.at("stored_items"), {}};
  for (const Json &run : json.at("runs"))
    map.runs.push_back({run.at(0), run.at(1), run.at(2), run.at(3)});
  return map;
}

PageLayout parseLayout(const Json &layout, const Json &codeMap) {
  return {layout.at("id"),
          layout.at("page_tokens"),
          layout.at("page_bytes"),
          layout.at("code") == "uniform" ? READKV_CODE_UNIFORM : READKV_CODE_LLOYD,
          codeMap.at("heads"),
          parseCodeMap(codeMap.at("keys")),
          parseCodeMap(codeMap.at("values"))};
}

} // namespace

int CodeMap::getItemBits(int64_t item) const {
  return digitBits * static_cast<int>(std::ranges::count_if(
                         storedItems, [&](int64_t count) { return item < count; }));
}

int64_t CodeMap::countStoredBits() const {
  return std::reduce(storedItems.begin(), storedItems.end()) * digitBits * outputCount;
}

const ElementType *ElementType::find(readkv_dtype dtype) {
  const auto *type = std::ranges::find(kElementTypes, dtype, &ElementType::dtype);
  return type == std::end(kElementTypes) ? nullptr : type;
}

int64_t Count::evaluate(std::span<const uint64_t> words) const {
  int64_t count = factor;
  for (const auto [word, divisor] : sizes)
    if (__builtin_mul_overflow(count, (words[word] + divisor - 1) / divisor, &count))
      return INT64_MAX;
  return __builtin_add_overflow(count, offset, &count) ? INT64_MAX : std::max<int64_t>(count, 0);
}

LaunchData::LaunchData(const Json &json)
    : name(json.at("name")), target(json.at("target")), groupSize(json.at("pool_rows")),
      indexSymbol(json.value("index_symbol", "")), splitTokens(json.at("split_tokens")),
      itemBytes(json.at("row_bytes")), splitBytes(json.at("split_bytes")),
      scratchBytes(json.at("scratch_bytes")), threads(json.at("threads")),
      residentThreads(json.value("resident_threads", 0)),
      persistent(json.value("persistent", false)), allowsOverlap(json.value("overlaps", false)),
      cpu(json.value("cpu", "")), features(json.value("features", std::vector<std::string>())) {
  for (const Json &argument : json.at("arguments")) {
    parameters.push_back(parseParameter(argument, wordCount));
    wordCount += 1 + 2 * parameters.back().sizes.size();
  }
  require(wordCount <= kMaxWords, "the arguments of {} may fill at most {} words, but fill {}",
          name, kMaxWords, wordCount);
  workItems = parseCount(json.at("rows"), parameters);
  tokens = parseCount(json.at("tokens"), parameters);
  for (const Json &phase : json.at("phases"))
    phases.push_back({phase.at("symbol"), phase.at("per_split"), phase.at("shared_bytes"),
                      phase.at("offset"), phase.at("stages")});
  if (const auto found = json.find("layout"); found != json.end())
    layout = parseLayout(*found, json.at("code_map"));
  // Launch data has no flag for the page array, so it is identified by its type and shape.
  for (Parameter &parameter : parameters)
    parameter.isPageArray = layout && parameter.type->dtype == READKV_I8 &&
                            parameter.sizes.size() == 2 && parameter.sizes[1] == layout->pageBytes;
}

const PageLayout &LaunchData::getPageLayout() const {
  if (!layout)
    fail(READKV_INTERNAL_ERROR, "the kernel {} has no page layout", name);
  return *layout;
}

} // namespace readkv
