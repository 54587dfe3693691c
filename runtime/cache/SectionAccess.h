// Typed access to the tensors of one section of an archive.
#pragma once

#include "file/Archive.h"
#include "kernel/Arguments.h"

#include <algorithm>

namespace readkv {

template <class Element>
inline constexpr const char *kDtypeName = nullptr;
template <>
inline constexpr const char *kDtypeName<float> = "F32";
template <>
inline constexpr const char *kDtypeName<double> = "F64";
template <>
inline constexpr const char *kDtypeName<int32_t> = "I32";
template <>
inline constexpr const char *kDtypeName<int64_t> = "I64";

struct SectionWriter {
  std::byte *allocateTensor(std::string_view name, std::string_view dtype,
                            std::vector<int64_t> shape) const {
    return archive.allocateTensor(fmt::format("{}/{}", section, name), dtype, std::move(shape));
  }

  template <class Element>
  void addTensor(std::string_view name, const std::vector<Element> &elements,
                 std::vector<int64_t> shape) const {
    std::ranges::copy(std::as_bytes(std::span(elements)),
                      allocateTensor(name, kDtypeName<Element>, std::move(shape)));
  }

  Archive &archive;
  std::string section;
};

struct SectionReader {
  std::string getFullName(std::string_view name) const {
    return fmt::format("{}/{}", section, name);
  }

  bool hasTensor(std::string_view name) const {
    return archive.getTensors().contains(getFullName(name));
  }

  /// Validates a tensor's dtype and shape. `shape` may contain kAny.
  const Archive::TensorInfo &getTensor(std::string_view name, std::string_view dtype,
                                       std::initializer_list<int64_t> shape) const {
    const Archive::TensorInfo &tensor = archive.getTensor(getFullName(name));
    require(tensor.type->name == dtype, "{} must have dtype {}, but has {}", name, dtype,
            tensor.type->name);
    readkv_array array{};
    array.rank = std::min<size_t>(tensor.shape.size(), READKV_MAX_RANK);
    std::copy_n(tensor.shape.begin(), array.rank, array.sizes);
    requireShape(name, array, shape);
    return tensor;
  }

  template <class Element>
  std::vector<Element> readTensor(std::string_view name,
                                  std::initializer_list<int64_t> shape) const {
    const size_t bytes = getTensor(name, kDtypeName<Element>, shape).byteCount;
    std::vector<Element> elements(bytes / sizeof(Element));
    archive.readTensor(getFullName(name), 0, elements.data(), bytes);
    return elements;
  }

  const Archive &archive;
  std::string section;
};

} // namespace readkv
