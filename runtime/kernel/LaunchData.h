// The compiler's description of a kernel. docs/kernel-abi.md defines each field.
#pragma once

#include "readkv/readkv.h"

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace readkv {

/// Keeps a GPU kernel's parameters within the 4 KiB that every driver takes.
constexpr size_t kMaxWords = 500;
constexpr size_t kWorkspaceAlignment = 128;
constexpr int64_t kPageAlignment = 64;

/// Sentinels for a dynamic size or stride, and for the stride of a dense row-major array.
constexpr int64_t kAny = INT64_MIN;
constexpr int64_t kDense = INT64_MIN + 1;

struct ElementType {
  std::string_view name;
  size_t bytes;
  /// Absent for a type that only scalars have.
  std::optional<readkv_dtype> dtype;

  /// Null if `dtype` is none of the enumerators.
  static const ElementType *find(readkv_dtype dtype);
};

struct Parameter {
  std::string name;
  const ElementType *type;
  bool isArray;
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;
  /// The index of its first word.
  size_t word;
  bool isPageArray = false;

  size_t getSizeWordIndex(size_t dimension) const { return word + 1 + dimension; }
  size_t getStrideWordIndex(size_t dimension) const {
    return getSizeWordIndex(sizes.size() + dimension);
  }
};

/// offset + factor * the product of some of the arguments' sizes, each divided and rounded up.
struct Count {
  int64_t factor;
  int64_t offset;
  struct Size {
    size_t word;
    uint64_t divisor;
  };
  std::vector<Size> sizes;

  /// Never negative; INT64_MAX if it overflows.
  int64_t evaluate(std::span<const uint64_t> words) const;
};

struct Phase {
  std::string symbol;
  bool perSplit;
  uint32_t sharedBytes;
  size_t offset;
  int32_t stages;
};

/// The position of each code bit of the keys, or of the values, within one head of a page.
struct CodeMap {
  /// Consecutive outputs of an item whose digits are in consecutive bytes.
  struct Run {
    int64_t output;
    int64_t length;
    int64_t byte;
    std::vector<int> shifts; ///< For each digit.
  };

  int getItemBits(int64_t item) const;
  int64_t countStoredBits() const;

  int64_t itemCount;
  int64_t outputCount;
  int64_t itemStride;
  int64_t scalesOffset;
  int digitBits;
  std::vector<int64_t> digitOffsets;
  std::vector<int64_t> storedItems; ///< For each digit, how many items from the first store it.
  std::vector<Run> runs;
};

struct PageLayout {
  std::string id;
  int64_t pageTokens;
  int64_t pageBytes;
  readkv_code code;
  int64_t heads;
  CodeMap keys;
  CodeMap values;

  int64_t getMaxTableWidth() const { return READKV_MAX_TOKENS / pageTokens; }
};

struct LaunchData {
  explicit LaunchData(const nlohmann::json &json);

  /// Fails unless the kernel uses a cache.
  const PageLayout &getPageLayout() const;

  std::string name;
  std::string target;
  std::vector<Parameter> parameters;
  size_t wordCount = 0;
  Count workItems;
  Count tokens;
  int32_t groupSize;
  /// Empty if the kernel cannot be packed.
  std::string indexSymbol;
  int64_t splitTokens;
  size_t itemBytes;
  size_t splitBytes;
  size_t scratchBytes;
  uint32_t threads;
  /// On a GPU, how many threads fit an SM.
  uint32_t residentThreads;
  /// Whether a fixed grid processes the splits of all work items in order, through a ring buffer in
  /// the workspace.
  bool persistent;
  bool allowsOverlap;
  std::vector<Phase> phases;
  std::optional<PageLayout> layout;
  std::string cpu;
  std::vector<std::string> features;
};

} // namespace readkv
