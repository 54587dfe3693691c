#include "LaunchData.h"

#include "Support/Backend.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "readkv/Dialect/PageLayout.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/ScopedPrinter.h"

namespace json = llvm::json;

namespace mlir::readkv {

static json::Object serializeArgument(StringRef name, Type type) {
  json::Object argument{{"name", json::isUTF8(name) ? name.str() : json::fixUTF8(name)},
                        {"type", llvm::to_string(getElementTypeOrSelf(type))}};
  auto array = dyn_cast<MemRefType>(type);
  if (!array)
    return argument;
  auto serializeSizes = [](ArrayRef<int64_t> sizes, const json::Value &dynamic) {
    return json::Array(llvm::map_range(sizes, [&](int64_t size) {
      return ShapedType::isDynamic(size) ? dynamic : json::Value(size);
    }));
  };
  argument["shape"] = serializeSizes(array.getShape(), nullptr);
  argument["strides"] =
      serializeSizes(array.getStridesAndOffset().first,
                     array.getLayout().isIdentity() ? json::Value("dense") : nullptr);
  return argument;
}

static json::Object serializeCount(CountAttr count) {
  json::Array dimensions;
  for (DimensionAttr size : count.getDimensions())
    dimensions.push_back(json::Array{size.getArgument(), size.getAxis(), size.getDivisor()});
  return json::Object{{"factor", count.getFactor()},
                      {"dims", std::move(dimensions)},
                      {"offset", count.getOffset()}};
}

static json::Object serializeSchedule(ScheduleAttr schedule) {
  return json::Object{{"lanes", schedule.getLanes()},
                      {"subgroups", schedule.getSubgroups()},
                      {"split_tokens", schedule.getSplitTokens()},
                      {"tile_tokens", schedule.getTileTokens()},
                      {"step_items", schedule.getStepItems()},
                      {"key_run", schedule.getKeyRun()},
                      {"value_run", schedule.getValueRun()},
                      {"head_block", schedule.getHeadBlock()},
                      {"scratch_bytes", schedule.getScratchBytes()},
                      {"lane_elements", schedule.getLaneElements()},
                      {"fetch_steps", schedule.getFetchSteps()},
                      {"launches", schedule.getLaunches()}};
}

static json::Object serializeCodeMap(CacheType cache, Side side) {
  PageLayout layout(CodesType::get(cache.getContext(), side, cache));
  auto mapDigits = [&](auto get) {
    return json::Array(llvm::map_range(llvm::seq(layout.digits), get));
  };
  auto getByte = [&](int output) {
    int word = output % layout.getDigitBytes() / 4;
    return 4 * (layout.isKeys() ? layout.getStoredWord(word) : word);
  };
  json::Array runs;
  for (int first = 0, end = 0; first < layout.outputs; first = end) {
    for (end = first + 4; end < layout.outputs && getByte(end) == getByte(first) + end - first;)
      end += 4;
    int field = first / layout.getDigitBytes();
    runs.push_back(json::Array{first, end - first, getByte(first), mapDigits([&](int digit) {
                                 return layout.getFieldShift(field, digit);
                               })});
  }
  return json::Object{
      {"items", layout.items},
      {"outputs", layout.outputs},
      {"item_stride", layout.getItemStride()},
      {"scales_offset", layout.getScalesOffset()},
      {"digit_bits", layout.digitBits},
      {"digit_offsets", mapDigits([&](int digit) {
         return layout.getPlanesOffset() + layout.getDigitOffset(digit);
       })},
      {"stored_items", mapDigits([&](int digit) { return layout.getStoredItems(digit); })},
      {"runs", std::move(runs)}};
}

static void addCacheFields(json::Object &data, CacheType cache) {
  auto serializeDigit = [&](Side side) {
    PageLayout layout(CodesType::get(cache.getContext(), side, cache));
    return json::Object{{"bits", layout.digitBits}, {"bytes", layout.getDigitBytes()}};
  };
  data["digits"] =
      json::Object{{"keys", serializeDigit(Side::Keys)}, {"values", serializeDigit(Side::Values)}};
  data["layout"] = json::Object{{"id", PageLayout::getId(cache)},
                                {"code", stringifyCodeKind(cache.getCodeKind())},
                                {"page_tokens", cache.getLayout().getPageTokens()},
                                {"page_bytes", PageLayout::getPageBytes(cache)}};
  data["code_map"] = json::Object{{"heads", cache.getHeads()},
                                  {"keys", serializeCodeMap(cache, Side::Keys)},
                                  {"values", serializeCodeMap(cache, Side::Values)}};
}

json::Value serializeLaunchData(ModuleOp module) {
  auto target = module->getAttrOfType<TargetAttr>(kTargetAttrName);
  auto launch = module->getAttrOfType<LaunchAttr>(kLaunchAttrName);
  const Backend &backend = *findBackend(target.getChip());
  json::Array arguments, phases;
  for (auto [name, type] : llvm::zip_equal(launch.getArgumentNames().getAsValueRange<StringAttr>(),
                                           launch.getSignature().getInputs()))
    arguments.push_back(serializeArgument(name, type));
  int64_t scratchBytes = 0;
  for (auto function : module.getOps<LLVM::LLVMFuncOp>())
    if (auto entry = function->getAttrOfType<EntryAttr>(kEntryAttrName)) {
      scratchBytes = std::max(scratchBytes, entry.getScratchBytes());
      phases.push_back(
          json::Object{{"symbol", function.getName().str()},
                       {"per_split", entry.getPerSplit()},
                       {"shared_bytes", backend.isHost() ? 0 : entry.getScratchBytes()},
                       {"stages", entry.getStages()},
                       {"offset", 0}});
    }
  json::Object data{{"name", launch.getName().str()},
                    {"target", target.getChip().str()},
                    {"arguments", std::move(arguments)},
                    {"rows", serializeCount(launch.getWorkItems())},
                    {"tokens", serializeCount(launch.getTokens())},
                    {"pool_rows", launch.getBudgetGroupSize()},
                    {"split_tokens", launch.getSchedule().getSplitTokens()},
                    {"row_bytes", launch.getWorkItemBytes()},
                    {"split_bytes", launch.getSplitBytes()},
                    {"scratch_bytes", backend.isHost() ? scratchBytes : 0},
                    {"phases", std::move(phases)},
                    {"schedule", serializeSchedule(launch.getSchedule())}};
  backend.addLaunchFields(data, target, launch);
  if (launch.getCache())
    addCacheFields(data, cast<CacheType>(launch.getCache()));
  return data;
}

} // namespace mlir::readkv
