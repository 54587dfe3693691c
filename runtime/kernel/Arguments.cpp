#include "kernel/Arguments.h"

#include "support/Error.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace readkv {
namespace {

std::string formatShape(std::span<const int64_t> sizes) {
  std::vector<std::string> parts;
  for (const int64_t size : sizes)
    parts.push_back(size == kAny ? "any" : std::to_string(size));
  return fmt::format("[{}]", fmt::join(parts, ", "));
}

void checkType(const Parameter &parameter, const readkv_array &array) {
  if (array.dtype == parameter.type->dtype)
    return;
  const ElementType *actual = ElementType::find(array.dtype);
  fail(READKV_INVALID_ARGUMENT, "{} must have type {}, but has {}", parameter.name,
       parameter.type->name, actual ? actual->name : "an unknown type");
}

void checkShape(std::string_view name, const readkv_array &array,
                std::span<const int64_t> expected) {
  if (array.rank != std::ssize(expected))
    fail(READKV_INVALID_ARGUMENT, "{} must have shape {}, but has rank {}", name,
         formatShape(expected), array.rank);
  const std::span<const int64_t> actual(array.sizes, array.rank);
  const auto matches = [](int64_t size, int64_t expected) {
    return size >= 0 && (expected == kAny || size == expected);
  };
  if (!std::ranges::equal(actual, expected, matches))
    fail(READKV_INVALID_ARGUMENT, "{} must have shape {}, but has {}", name, formatShape(expected),
         formatShape(actual));
}

void checkPages(const Parameter &parameter, const readkv_array &pages) {
  requireRange("the number of pages", pages.sizes[0], 1, INT32_MAX);
  requireAligned(parameter.name, pages.data, kPageAlignment);
  const int64_t stride = pages.strides[0];
  const int64_t pageBytes = pages.sizes[1];
  const bool isDisjoint = stride >= pageBytes || stride <= -pageBytes;
  require(pages.sizes[0] == 1 || (isDisjoint && stride % kPageAlignment == 0),
          "the stride between pages must be a multiple of {} and at least {}, but is {}",
          kPageAlignment, pageBytes, stride);
}

bool isEmpty(const readkv_array &array) {
  return std::count(array.sizes, array.sizes + array.rank, 0) != 0;
}

template <class Integer>
uint64_t encodeInteger(const Parameter &parameter, double value) {
  // A double represents all integers only up to 2^53.
  constexpr int64_t kMaxExactInteger = int64_t{1} << 53;
  using Limits = std::numeric_limits<Integer>;
  requireRange(parameter.name, value, std::max<int64_t>(Limits::min(), -kMaxExactInteger),
               std::min<int64_t>(Limits::max(), kMaxExactInteger));
  require(value == std::trunc(value), "{} must be a whole number, but is {}", parameter.name,
          value);
  return static_cast<std::make_unsigned_t<Integer>>(static_cast<Integer>(value));
}

uint64_t encodeScalar(const Parameter &parameter, double value) {
  if (!parameter.type->dtype)
    return std::bit_cast<uint64_t>(value);
  switch (*parameter.type->dtype) {
  case READKV_F32:
    return std::bit_cast<uint32_t>(static_cast<float>(value));
  case READKV_I8:
    return encodeInteger<int8_t>(parameter, value);
  case READKV_I16:
    return encodeInteger<int16_t>(parameter, value);
  case READKV_I32:
    return encodeInteger<int32_t>(parameter, value);
  case READKV_I64:
    return encodeInteger<int64_t>(parameter, value);
  default:
    fail(READKV_INVALID_ARGUMENT, "the scalar {} must be an integer, f32 or f64, but is {}",
         parameter.name, parameter.type->name);
  }
}

} // namespace

void requireShape(std::string_view name, const readkv_array &array, Arguments::Sizes sizes) {
  checkShape(name, array, sizes);
}

Arguments::Arguments(const LaunchData &launch) : count(launch.wordCount) {
  std::fill_n(storage.begin(), count, 0);
}

void Arguments::setArray(const Parameter &parameter, const readkv_array &array, Sizes sizes) {
  require(parameter.isArray, "{} must be a scalar, but is an array", parameter.name);
  checkShape(parameter.name, array,
             std::empty(sizes) ? std::span<const int64_t>(parameter.sizes) : std::span(sizes));
  checkType(parameter, array);
  require(array.data || isEmpty(array), "{} has elements, but its address is null", parameter.name);
  requireAligned(parameter.name, array.data, parameter.type->bytes);
  if (parameter.isPageArray)
    checkPages(parameter, array);

  storage[parameter.word] = reinterpret_cast<uintptr_t>(array.data);
  std::copy_n(array.sizes, array.rank, storage.begin() + parameter.getSizeWordIndex(0));
  setStrides(parameter, array);
}

void Arguments::setStrides(const Parameter &parameter, const readkv_array &array) {
  uint64_t denseStride = 1;
  for (int dimension = array.rank - 1; dimension >= 0; --dimension) {
    const int64_t actual = array.strides[dimension];
    int64_t stride = parameter.strides[dimension];
    if (stride == kAny)
      stride = actual;
    else if (stride == kDense)
      stride = static_cast<int64_t>(denseStride);
    // The stride of a dimension of size 1 is arbitrary.
    require(actual == stride || array.sizes[dimension] == 1 || isEmpty(array),
            "dimension {} of {} must have stride {}, but has {}", dimension, parameter.name, stride,
            actual);
    storage[parameter.getStrideWordIndex(dimension)] = stride;
    denseStride *= array.sizes[dimension];
  }
}

void Arguments::setOutput(const Parameter &parameter, const readkv_array &array, Sizes sizes) {
  setArray(parameter, array, sizes);
  for (int dimension = 0; dimension < array.rank; ++dimension)
    require(array.strides[dimension] != 0 || array.sizes[dimension] == 1 || isEmpty(array),
            "{} is written, so its dimension {} must not have stride 0", parameter.name, dimension);
}

void Arguments::setScalar(const Parameter &parameter, double value) {
  require(!parameter.isArray, "{} must be an array, but is a scalar", parameter.name);
  storage[parameter.word] = encodeScalar(parameter, value);
}

void Arguments::setSizes(const Parameter &parameter, Sizes sizes) {
  std::ranges::copy(sizes, storage.begin() + parameter.getSizeWordIndex(0));
}

} // namespace readkv
