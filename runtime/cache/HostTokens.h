// Float copies of appended tokens in host memory, from which an automatic profile is fitted.
#pragma once

#include "cache/PageMap.h"
#include "kernel/Device.h"

#include <array>

namespace readkv {

enum Side { kKeySide, kValueSide };
constexpr Side kSides[] = {kKeySide, kValueSide};

/// A list of tokens. Keys are after RoPE.
struct TokenList {
  TokenList(int64_t kvHeads, std::array<int64_t, 2> dims) : kvHeads(kvHeads), dims(dims) {}
  explicit TokenList(const readkv_plan_options &geometry)
      : TokenList(geometry.kv_heads, {geometry.key_dim, geometry.value_dim}) {}

  int64_t getTokenSize(Side side) const { return kvHeads * dims[side]; }
  int64_t getCount() const { return std::ssize(elements[kKeySide]) / getTokenSize(kKeySide); }
  const float *getToken(Side side, int64_t index) const {
    return elements[side].data() + index * getTokenSize(side);
  }

  void appendTokens(const TokenList &source, int64_t first, int64_t count);
  TokenList selectTokens(std::span<const int64_t> indices) const;
  /// Without the tokens that contain NaN or infinity.
  TokenList selectFiniteTokens() const;

  int64_t kvHeads;
  std::array<int64_t, 2> dims;
  /// For each side, [tokens, kv_heads, dim].
  std::array<std::vector<float>, 2> elements;
};

/// The tokens of a batch, ordered by sequence and then by position.
struct HostTokens {
  /// Concatenates the tokens of each sequence. `parts` must not be empty.
  static HostTokens concatenate(std::span<const std::shared_ptr<const HostTokens>> parts);

  HostTokens extract(std::span<const TokenRange> ranges) const;
  /// [batch, kv_heads, the largest count, dim], padded with zeros on the left.
  std::vector<float> createPaddedArray(Side side) const;
  std::array<int64_t, 4> getPaddedShape(Side side) const;

  TokenList tokens;
  std::vector<int32_t> counts;
};

/// The validated arguments of an append.
struct AppendInput {
  int64_t countTokens() const;
  /// Copies the tokens with ascending `indices`, in the order of HostTokens. Synchronizes `stream`.
  TokenList gatherTokens(std::span<const int64_t> indices) const;
  HostTokens copyToHost() const;

  const readkv_plan_options &geometry;
  /// Null if the arrays are in host memory.
  Device *gpu;
  void *stream;
  const readkv_array &keys;
  const readkv_array &values;
  /// For its RoPE tables.
  const readkv_append_options &options;
  std::span<const int32_t> counts;
};

/// At most `limit` ascending indices below `count`, including 0. The result is deterministic.
std::vector<int64_t> selectSampleIndices(int64_t count, int64_t limit);

} // namespace readkv
