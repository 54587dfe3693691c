// Reads a strided F32, F16 or BF16 array on any device from the host.
#pragma once

#include "kernel/Device.h"

namespace readkv {

class HostArray {
public:
  /// `gpu` is null for an array in host memory. Otherwise `vectorCount`, the expected number of
  /// reads, decides whether the array is downloaded at once or one vector at a time.
  HostArray(const readkv_array &array, Device *gpu, void *stream, int64_t vectorCount);

  /// Converts the vector along the last dimension at `index` to float.
  void readVector(std::initializer_list<int64_t> index, float *destination);

private:
  /// The offsets of the lowest byte and of the end of the array's dimensions from `firstDimension`.
  std::pair<int64_t, int64_t> getByteRange(int firstDimension) const;
  /// Returns the address in `buffer` that corresponds to `origin`.
  const std::byte *download(const std::byte *origin, std::pair<int64_t, int64_t> byteRange);

  const readkv_array &array;
  int64_t elementBytes;
  /// Null if `data` is in host memory.
  Device *gpu;
  void *stream;
  const std::byte *data;
  std::unique_ptr<std::byte[]> buffer;
};

} // namespace readkv
