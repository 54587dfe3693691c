#include "cache/HostTokens.h"

#include "cache/HostArray.h"
#include "plan/StandardKernel.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace readkv {
namespace {

/// Rotates the first cos.size() channels of `key` as the append kernel does.
void applyRope(float *key, std::span<const float> cos, std::span<const float> sin,
               bool isInterleaved) {
  const size_t pairCount = cos.size() / 2;
  for (size_t pair = 0; pair < pairCount; ++pair) {
    const size_t first = isInterleaved ? 2 * pair : pair;
    const size_t second = first + (isInterleaved ? 1 : pairCount);
    const float rotated = key[first] * cos[first] - key[second] * sin[first];
    key[second] = key[second] * cos[second] + key[first] * sin[second];
    key[first] = rotated;
  }
}

} // namespace

void TokenList::appendTokens(const TokenList &source, int64_t first, int64_t count) {
  for (const Side side : kSides)
    elements[side].insert(elements[side].end(), source.getToken(side, first),
                          source.getToken(side, first + count));
}

TokenList TokenList::selectTokens(std::span<const int64_t> indices) const {
  TokenList selected(kvHeads, dims);
  for (const Side side : kSides)
    selected.elements[side].reserve(indices.size() * getTokenSize(side));
  for (const int64_t index : indices)
    selected.appendTokens(*this, index, 1);
  return selected;
}

TokenList TokenList::selectFiniteTokens() const {
  const auto isFinite = [&](Side side, int64_t index) {
    return std::all_of(getToken(side, index), getToken(side, index + 1),
                       [](float element) { return std::isfinite(element); });
  };
  std::vector<int64_t> indices;
  for (int64_t index = 0; index < getCount(); ++index)
    if (isFinite(kKeySide, index) && isFinite(kValueSide, index))
      indices.push_back(index);
  return selectTokens(indices);
}

HostTokens HostTokens::concatenate(std::span<const std::shared_ptr<const HostTokens>> parts) {
  const HostTokens &front = *parts.front();
  HostTokens result{{front.tokens.kvHeads, front.tokens.dims},
                    std::vector<int32_t>(front.counts.size())};
  std::vector<int64_t> offsets(parts.size());
  for (size_t sequence = 0; sequence < result.counts.size(); ++sequence) {
    for (size_t part = 0; part < parts.size(); ++part) {
      const int32_t count = parts[part]->counts[sequence];
      result.tokens.appendTokens(parts[part]->tokens, offsets[part], count);
      offsets[part] += count;
      result.counts[sequence] += count;
    }
  }
  return result;
}

HostTokens HostTokens::extract(std::span<const TokenRange> ranges) const {
  std::vector<int64_t> offsets(counts.size());
  std::exclusive_scan(counts.begin(), counts.end(), offsets.begin(), int64_t{0});
  HostTokens result{{tokens.kvHeads, tokens.dims}, {}};
  for (const auto [sequence, first, stop] : ranges) {
    result.tokens.appendTokens(tokens, offsets[sequence] + first, stop - first);
    result.counts.push_back(stop - first);
  }
  return result;
}

std::array<int64_t, 4> HostTokens::getPaddedShape(Side side) const {
  return {std::ssize(counts), tokens.kvHeads, std::ranges::max(counts), tokens.dims[side]};
}

std::vector<float> HostTokens::createPaddedArray(Side side) const {
  const auto [batch, heads, width, dim] = getPaddedShape(side);
  std::vector<float> padded(batch * heads * width * dim);
  int64_t index = 0;
  for (int64_t sequence = 0; sequence < batch; ++sequence)
    for (int64_t position = width - counts[sequence]; position < width; ++position, ++index)
      for (int64_t head = 0; head < heads; ++head)
        std::copy_n(tokens.getToken(side, index) + head * dim, dim,
                    &padded[((sequence * heads + head) * width + position) * dim]);
  return padded;
}

int64_t AppendInput::countTokens() const {
  return std::reduce(counts.begin(), counts.end(), int64_t{0});
}

TokenList AppendInput::gatherTokens(std::span<const int64_t> indices) const {
  TokenList list(geometry);
  const int64_t tokenCount = std::ssize(indices);
  for (const Side side : kSides)
    list.elements[side].resize(tokenCount * list.getTokenSize(side));
  HostArray arrays[] = {{keys, gpu, stream, tokenCount * list.kvHeads},
                        {values, gpu, stream, tokenCount * list.kvHeads}};
  std::optional<HostArray> cosTable, sinTable;
  const int64_t ropeDim = isPresent(options.cos) ? options.cos.sizes[2] : 0;
  if (ropeDim > 0) {
    cosTable.emplace(options.cos, gpu, stream, tokenCount);
    sinTable.emplace(options.sin, gpu, stream, tokenCount);
  }
  std::vector<float> cos(ropeDim), sin(ropeDim);

  int64_t sequence = -1;
  int64_t sequenceEnd = 0;
  for (int64_t token = 0; token < tokenCount; ++token) {
    while (indices[token] >= sequenceEnd)
      sequenceEnd += counts[++sequence];
    const int64_t position = keys.sizes[2] + indices[token] - sequenceEnd;
    if (ropeDim > 0) {
      cosTable->readVector({sequence, position}, cos.data());
      sinTable->readVector({sequence, position}, sin.data());
    }
    for (const Side side : kSides) {
      for (int64_t head = 0; head < list.kvHeads; ++head) {
        float *vector = &list.elements[side][(token * list.kvHeads + head) * list.dims[side]];
        arrays[side].readVector({sequence, head, position}, vector);
        if (side == kKeySide)
          applyRope(vector, cos, sin, options.interleaved);
      }
    }
  }
  return list;
}

HostTokens AppendInput::copyToHost() const {
  const int64_t count = countTokens();
  return {gatherTokens(selectSampleIndices(count, count)), {counts.begin(), counts.end()}};
}

std::vector<int64_t> selectSampleIndices(int64_t count, int64_t limit) {
  const int64_t sampleCount = std::min(count, limit);
  std::vector<int64_t> indices(sampleCount);
  // Stratified sampling, because a fixed stride could alias with the periods of RoPE.
  std::minstd_rand generator; // NOLINT(bugprone-random-generator-seed)
  for (int64_t stratum = 1; stratum < sampleCount; ++stratum) {
    const auto getStart = [&](__int128_t index) -> int64_t { return index * count / sampleCount; };
    indices[stratum] =
        getStart(stratum) + generator() % (getStart(stratum + 1) - getStart(stratum));
  }
  return indices;
}

} // namespace readkv
