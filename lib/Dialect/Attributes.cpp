// The methods and verifiers of the dialect's attributes and types.
#include "readkv/Dialect/ReadKV.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::readkv;

using EmitError = function_ref<InFlightDiagnostic()>;

static LogicalResult checkRange(EmitError emitError, StringRef name, int value, int low, int high,
                                int step = 1) {
  if (low <= value && value <= high && value % step == 0)
    return success();
  InFlightDiagnostic error = emitError() << name << " must be from " << low << " to " << high;
  if (step > 1)
    error << " in steps of " << step;
  return error << ", but is " << value;
}

static LogicalResult checkOneOf(EmitError emitError, StringRef name, int value,
                                ArrayRef<int> choices) {
  if (llvm::is_contained(choices, value))
    return success();
  return emitError() << name << " must be one of " << choices << ", but is " << value;
}

LogicalResult CodeAttr::verify(EmitError emitError, int bits, CodeKind kind, bool compact) {
  if (compact && (bits != CodeTables::kMaxBits || kind == CodeKind::Lloyd))
    return emitError() << "a compact code must be uniform with 8 bits, but is "
                       << stringifyCodeKind(kind) << " with " << bits;
  if (kind == CodeKind::Uniform)
    return checkRange(emitError, "stored bits of the uniform code", bits, 2, CodeTables::kMaxBits,
                      2);
  return checkRange(emitError, "stored bits", bits, 1, CodeTables::kMaxBits);
}

const CodeTables &CodeAttr::getTables() const {
  return isUniform() ? CodeTables::getUniform() : CodeTables::getLloydTree();
}

int CodeAttr::countItemsDeeperThan(int depth, int items) const {
  if (depth >= getBits())
    return 0;
  return !getCompact() || depth < 4 ? items : depth < 6 ? items / 2 : items / 8;
}

int CodeAttr::countStoredBits(int items) const {
  int bits = 0;
  for (int depth = 0; depth < getBits(); ++depth)
    bits += countItemsDeeperThan(depth, items);
  return bits;
}

LogicalResult LayoutAttr::verify(EmitError emitError, int pageTokens, int valueDigit,
                                 bool /*itemMajor*/, int blocks, int swizzle) {
  return success(succeeded(checkOneOf(emitError, "page_tokens", pageTokens, {128, 256, 512})) &&
                 succeeded(checkOneOf(emitError, "value_digit", valueDigit, {1, 2, 4})) &&
                 succeeded(checkOneOf(emitError, "blocks", blocks, {1, 2, 4})) &&
                 succeeded(checkOneOf(emitError, "swizzle", swizzle, {1, 4, 8})));
}

bool TargetAttr::hasFeature(StringRef feature) const {
  return llvm::is_contained(llvm::split(getFeatures(), ','), ("+" + feature).str());
}

LogicalResult ScheduleAttr::verify(EmitError emitError, int lanes, int subgroups, int splitTokens,
                                   int tileTokens, int stepItems, int keyRun, int valueRun,
                                   int headBlock, int scratchBytes, int laneElements,
                                   int fetchSteps, int launches, int residentThreads,
                                   int interleaveTokens) {
  // Lists index a tile with 16 bits.
  constexpr int kMaxSplit = 16384, kMaxRun = 2 * kMaxSplit;
  if (failed(checkOneOf(emitError, "lanes", lanes, {4, 8, 16, 32})) ||
      failed(checkRange(emitError, "subgroups", subgroups, 1, 16)) ||
      failed(checkRange(emitError, "split_tokens", splitTokens, 32, kMaxSplit, 32)) ||
      failed(checkRange(emitError, "tile_tokens", tileTokens, 32, splitTokens, 32)) ||
      failed(checkOneOf(emitError, "step_items", stepItems, {4, 16})) ||
      failed(checkRange(emitError, "key_run", keyRun, lanes, kMaxRun, lanes)) ||
      failed(checkRange(emitError, "value_run", valueRun, lanes, kMaxRun, lanes)) ||
      failed(checkRange(emitError, "head_block", headBlock, 1, kMaxGroupSize)) ||
      failed(checkRange(emitError, "scratch_bytes", scratchBytes, 32 << 10, kMaxScratchBytes)) ||
      failed(checkOneOf(emitError, "lane_elements", laneElements, {1, 2, 4})) ||
      failed(checkRange(emitError, "fetch_steps", fetchSteps, 1, 8)) ||
      failed(checkRange(emitError, "launches", launches, 2, 16)) ||
      failed(checkRange(emitError, "resident_threads", residentThreads, 32, 1024, 32)) ||
      failed(checkOneOf(emitError, "interleave_tokens", interleaveTokens, {0, 128, 256, 512})))
    return failure();
  if (interleaveTokens != 0 && tileTokens % interleaveTokens != 0)
    return emitError() << "interleave_tokens, " << interleaveTokens << ", must divide tile_tokens, "
                       << tileTokens;
  if (splitTokens % tileTokens != 0)
    return emitError() << "tile_tokens, " << tileTokens << ", must divide split_tokens, "
                       << splitTokens;
  return success();
}

LogicalResult CacheType::verify(EmitError emitError, int heads, int keyDim, int valueDim,
                                CodeAttr keys, CodeAttr values, LayoutAttr /*layout*/) {
  if (values.getCompact())
    return emitError() << "only keys can be compact, but the values have " << values;
  if (keys.isUniform() != values.isUniform() &&
      (keys.getKind() == CodeKind::Uniform || keys.getCompact() ||
       values.getKind() == CodeKind::Uniform))
    return emitError() << "keys and values must have the same kind of code, but have " << keys
                       << " and " << values;
  return success(succeeded(checkRange(emitError, "the number of KV heads", heads, 1, 1024)) &&
                 succeeded(checkRange(emitError, "the key dimension", keyDim, 32, 512, 16)) &&
                 succeeded(checkRange(emitError, "the value dimension", valueDim, 32, 512, 16)));
}

CodeAttr CodesType::getCode() const {
  CodeAttr code = isKeys() ? getCache().getKeys() : getCache().getValues();
  return CodeAttr::get(getContext(), code.getBits(), getCache().getCodeKind(), code.getCompact());
}
