// Validates the indices of a cache in host memory. On a GPU, the kernel validates them.
#pragma once

#include "kernel/LaunchData.h"

namespace readkv {

/// An element of an array in host memory whose type and shape have been checked.
template <class Element = int32_t>
int64_t loadElement(const readkv_array &array, int64_t first, int64_t second = 0) {
  const int64_t offset = first * array.strides[0] + second * array.strides[1];
  return static_cast<const Element *>(array.data)[offset];
}

class HostSequence {
public:
  /// Rejects a length or a start that is out of range.
  HostSequence(const readkv_cache &cache, const PageLayout &layout, int64_t sequence);

  /// Validates the index of each page that holds a token at position `first` or later.
  void checkPagesFrom(int64_t first) const;

  const int64_t length;
  const int64_t start;

private:
  const readkv_cache &cache;
  int64_t pageTokens;
  int64_t sequence;
};

} // namespace readkv
