// A view of host or GPU memory, which keeps that memory alive.
#pragma once

#include "Status.h"

#include <nanobind/ndarray.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace readkv::python {

/// The GPU ordinal that denotes the host.
constexpr int kHost = -1;

enum class Access { Read, Write };

/// Takes a name such as "bfloat16".
readkv_dtype parseDtype(std::string_view name);

/// nullopt for a type that the C API does not have.
std::optional<readkv_dtype> convertDtype(nb::dlpack::dtype type);

class Array {
public:
  /// Views a DLPack capsule, or an object that has `__dlpack__`. NumPy cannot export bfloat16, so
  /// such an array comes as 16-bit integers, with `bfloat16` set.
  Array(nb::handle source, const char *name, bool bfloat16);

  /// A dense array at `data`, which `owner` keeps alive.
  Array(std::shared_ptr<void> owner, void *data, int gpu, std::string_view dtype,
        const std::vector<int64_t> &shape);

  /// The view for the C API. Throws unless the array is on `gpu` and allows `access`.
  const readkv_array &getView(int gpu, const char *name, Access access = Access::Read) const;

  /// The same sizes and strides over host memory, where element 0 lies at `data`.
  Array relocateToHost(std::shared_ptr<void> owner, void *data) const;

  /// Another view of the memory. Strides and `offset` count elements, and are not checked.
  Array createStridedView(const std::vector<int64_t> &shape, const std::vector<int64_t> &strides,
                          int64_t offset) const;

  /// The lowest byte offset from element 0, and the offset just past the highest.
  std::pair<int64_t, int64_t> getByteRange() const;

  /// The size in bytes. Throws unless the array is row-major with no gaps.
  size_t getDenseBytes() const;

  int getGpu() const { return gpuOrdinal; }

  static void bind(nb::module_ &module);

private:
  template <typename Framework>
  nb::object exportAs(nb::dlpack::dtype exportedType) const;

  readkv_array view{};
  nb::dlpack::dtype type;
  int gpuOrdinal = kHost;
  bool writable = true;
  nb::ndarray<nb::ro> imported;
  std::shared_ptr<void> owner;
};

} // namespace readkv::python
