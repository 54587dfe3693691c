#include "cache/HostArray.h"

#include <Eigen/Core>

namespace readkv {
namespace {

/// A download has the latency of transferring roughly this many bytes.
constexpr int64_t kBytesPerDownload = 32 << 10;

template <class Element>
void convertToFloat(const std::byte *source, int64_t stride, int64_t count, float *destination) {
  for (int64_t index = 0; index < count; ++index)
    destination[index] =
        static_cast<float>(reinterpret_cast<const Element *>(source)[index * stride]);
}

} // namespace

HostArray::HostArray(const readkv_array &array, Device *device, void *stream, int64_t vectorCount)
    : array(array), elementBytes(ElementType::find(array.dtype)->bytes), gpu(device),
      stream(stream), data(static_cast<const std::byte *>(array.data)) {
  if (!gpu || vectorCount == 0)
    return;
  const auto byteRange = getByteRange(0);
  if (byteRange.second - byteRange.first <= vectorCount * kBytesPerDownload) {
    data = download(data, byteRange);
    gpu = nullptr;
  }
}

std::pair<int64_t, int64_t> HostArray::getByteRange(int firstDimension) const {
  int64_t begin = 0;
  int64_t end = elementBytes;
  for (int dimension = firstDimension; dimension < array.rank; ++dimension)
    (array.strides[dimension] < 0 ? begin : end) +=
        (array.sizes[dimension] - 1) * array.strides[dimension] * elementBytes;
  return {begin, end};
}

const std::byte *HostArray::download(const std::byte *origin,
                                     std::pair<int64_t, int64_t> byteRange) {
  const auto [begin, end] = byteRange;
  buffer = std::make_unique_for_overwrite<std::byte[]>(end - begin);
  gpu->copy(buffer.get(), origin + begin, end - begin, READKV_DEVICE_TO_HOST, stream);
  gpu->synchronize(stream);
  return buffer.get() - begin;
}

void HostArray::readVector(std::initializer_list<int64_t> index, float *destination) {
  const std::byte *source = data;
  int dimension = 0;
  for (const int64_t coordinate : index)
    source += coordinate * array.strides[dimension++] * elementBytes;
  if (gpu)
    source = download(source, getByteRange(dimension));
  const auto convert = array.dtype == READKV_F32   ? convertToFloat<float>
                       : array.dtype == READKV_F16 ? convertToFloat<Eigen::half>
                                                   : convertToFloat<Eigen::bfloat16>;
  convert(source, array.strides[dimension], array.sizes[dimension], destination);
}

} // namespace readkv
