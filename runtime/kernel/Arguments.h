// The arguments of one launch, checked against the kernel's parameters and packed into words.
#pragma once

#include "kernel/LaunchData.h"

#include <array>
#include <initializer_list>

namespace readkv {

/// Does not allocate. An array that is not set has a null address and zero sizes, which a kernel
/// interprets as an omitted optional array.
class Arguments {
public:
  using Sizes = std::initializer_list<int64_t>;

  explicit Arguments(const LaunchData &launch);

  /// `sizes`, if not empty, overrides the parameter's sizes. It may contain kAny.
  void setArray(const Parameter &parameter, const readkv_array &array, Sizes sizes = {});
  /// Also rejects a stride of zero.
  void setOutput(const Parameter &parameter, const readkv_array &array, Sizes sizes);
  void setScalar(const Parameter &parameter, double value);
  /// Sufficient to compute the workspace size, but not to launch.
  void setSizes(const Parameter &parameter, Sizes sizes);

  std::span<const uint64_t> getWords() const { return {storage.data(), count}; }

private:
  void setStrides(const Parameter &parameter, const readkv_array &array);

  std::array<uint64_t, kMaxWords> storage;
  size_t count;
};

/// `sizes` may contain kAny.
void requireShape(std::string_view name, const readkv_array &array, Arguments::Sizes sizes);

} // namespace readkv
