#include "Array.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <stdexcept>

namespace readkv::python {
namespace {

using Code = nb::dlpack::dtype_code;

constexpr nb::dlpack::dtype createType(Code code, uint8_t bits) {
  return {static_cast<uint8_t>(code), bits, 1};
}

struct ElementType {
  std::string_view name;
  nb::dlpack::dtype type;
  readkv_dtype dtype;
};

constexpr std::array<ElementType, 11> kElementTypes{{
    {"float32", createType(Code::Float, 32), READKV_F32},
    {"float16", createType(Code::Float, 16), READKV_F16},
    {"bfloat16", createType(Code::Bfloat, 16), READKV_BF16},
    {"int32", createType(Code::Int, 32), READKV_I32},
    {"uint8", createType(Code::UInt, 8), READKV_I8},
    {"int8", createType(Code::Int, 8), READKV_I8},
    {"int16", createType(Code::Int, 16), READKV_I16},
    {"uint16", createType(Code::UInt, 16), READKV_I16},
    {"uint32", createType(Code::UInt, 32), READKV_I32},
    {"int64", createType(Code::Int, 64), READKV_I64},
    {"bool", createType(Code::Bool, 8), READKV_I8},
}};

const ElementType *findType(nb::dlpack::dtype type) {
  const auto *found = std::ranges::find(kElementTypes, type, &ElementType::type);
  return found == kElementTypes.end() ? nullptr : found;
}

const ElementType &findType(std::string_view name) {
  const auto *found = std::ranges::find(kElementTypes, name, &ElementType::name);
  if (found == kElementTypes.end())
    throw std::invalid_argument(
        "dtype: expected an integer type or a float of at most 32 bits, got " + std::string(name));
  return *found;
}

std::string formatTypeName(nb::dlpack::dtype type) {
  if (const ElementType *known = findType(type))
    return std::string(known->name);
  constexpr std::array kFamilies{"int", "uint", "float", "handle", "bfloat", "complex"};
  return (type.code < kFamilies.size() ? kFamilies[type.code] : "float") +
         std::to_string(type.bits);
}

std::string formatDeviceName(int gpu) {
  return gpu == kHost ? "cpu" : "cuda:" + std::to_string(gpu);
}

std::string formatMismatch(const char *name, const std::string &expected,
                           const std::string &actual) {
  return std::string(name) + ": expected " + expected + ", got " + actual;
}

int getGpuOrdinal(const nb::ndarray<nb::ro> &array, const char *name) {
  switch (array.device_type()) {
  case nb::device::cpu::value:
  case nb::device::cuda_host::value:
    return kHost;
  case nb::device::cuda::value:
  case nb::device::cuda_managed::value:
    return array.device_id();
  default:
    throw std::invalid_argument(
        formatMismatch(name, "an array on the CPU or a CUDA device",
                       "one on DLPack device type " + std::to_string(array.device_type())));
  }
}

nb::tuple toTuple(const int64_t *numbers, int count) {
  nb::list list;
  for (int index = 0; index < count; ++index)
    list.append(numbers[index]);
  return nb::tuple(list);
}

} // namespace

readkv_dtype parseDtype(std::string_view name) { return findType(name).dtype; }

std::optional<readkv_dtype> convertDtype(nb::dlpack::dtype type) {
  const ElementType *known = findType(type);
  return known ? std::optional(known->dtype) : std::nullopt;
}

Array::Array(nb::handle source, const char *name, bool bfloat16) {
  if (nb::ndarray<> array; nb::try_cast(source, array, /*convert=*/false) && array.is_valid())
    imported = nb::ndarray<nb::ro>(array);
  else if (nb::try_cast(source, imported, /*convert=*/false) && imported.is_valid())
    writable = false;
  else
    throw nb::type_error(
        formatMismatch(name, "an array of native numbers that DLPack can share",
                       std::string("a ") + nb::inst_name(source).c_str() + " that it cannot share")
            .c_str());
  if (imported.ndim() > READKV_MAX_RANK)
    throw std::invalid_argument(
        formatMismatch(name, "at most " + std::to_string(READKV_MAX_RANK) + " axes",
                       std::to_string(imported.ndim())));

  gpuOrdinal = getGpuOrdinal(imported, name);
  type = bfloat16 && imported.itemsize() == 2 ? createType(Code::Bfloat, 16) : imported.dtype();
  view.data = const_cast<void *>(imported.data());
  view.rank = static_cast<int32_t>(imported.ndim());
  std::copy_n(imported.shape_ptr(), view.rank, view.sizes);
  std::copy_n(imported.stride_ptr(), view.rank, view.strides);
  // Other types are rejected by getView, so that callers can first name the type that they expect.
  if (const ElementType *known = findType(type))
    view.dtype = known->dtype;
}

Array::Array(std::shared_ptr<void> owner, void *data, int gpu, std::string_view dtype,
             const std::vector<int64_t> &shape)
    : type(findType(dtype).type), gpuOrdinal(gpu), owner(std::move(owner)) {
  if (shape.size() > READKV_MAX_RANK || std::ranges::any_of(shape, [](auto n) { return n < 0; }))
    throw std::invalid_argument(formatMismatch(
        "shape", "at most " + std::to_string(READKV_MAX_RANK) + " sizes, none negative",
        "another"));
  view =
      readkv_dense_array(data, parseDtype(dtype), static_cast<int32_t>(shape.size()), shape.data());
}

const readkv_array &Array::getView(int gpu, const char *name, Access access) const {
  if (!findType(type))
    throw nb::type_error(
        formatMismatch(name, "integers, or floats of at most 32 bits", formatTypeName(type))
            .c_str());
  if (gpu != gpuOrdinal)
    throw std::invalid_argument(formatMismatch(name, "an array on " + formatDeviceName(gpu),
                                               "one on " + formatDeviceName(gpuOrdinal)));
  if (access == Access::Write && !writable)
    throw std::invalid_argument(formatMismatch(name, "a writable array", "a read-only one"));
  return view;
}

Array Array::relocateToHost(std::shared_ptr<void> newOwner, void *data) const {
  Array relocated = *this;
  relocated.imported = {};
  relocated.owner = std::move(newOwner);
  relocated.view.data = data;
  relocated.gpuOrdinal = kHost;
  return relocated;
}

Array Array::createStridedView(const std::vector<int64_t> &shape,
                               const std::vector<int64_t> &strides, int64_t offset) const {
  if (shape.size() > READKV_MAX_RANK || shape.size() != strides.size())
    throw std::invalid_argument("shape and strides must have the same length, at most " +
                                std::to_string(READKV_MAX_RANK));
  Array other = *this;
  other.view.data = static_cast<std::byte *>(view.data) + offset * (type.bits / 8);
  other.view.rank = static_cast<int32_t>(shape.size());
  std::ranges::copy(shape, other.view.sizes);
  std::ranges::copy(strides, other.view.strides);
  return other;
}

std::pair<int64_t, int64_t> Array::getByteRange() const {
  const int64_t itemBytes = type.bits / 8;
  int64_t begin = 0;
  int64_t end = itemBytes;
  for (int axis = 0; axis < view.rank; ++axis) {
    if (view.sizes[axis] == 0)
      return {0, 0};
    (view.strides[axis] < 0 ? begin : end) +=
        (view.sizes[axis] - 1) * view.strides[axis] * itemBytes;
  }
  return {begin, end};
}

size_t Array::getDenseBytes() const {
  int64_t elements = 1;
  bool dense = true;
  for (int axis = view.rank - 1; axis >= 0; --axis) {
    dense &= view.sizes[axis] == 1 || view.strides[axis] == elements;
    elements *= view.sizes[axis];
  }
  if (!dense && elements != 0)
    throw std::invalid_argument("expected a contiguous array, got a strided one");
  return elements * (type.bits / 8);
}

template <typename Framework>
nb::object Array::exportAs(nb::dlpack::dtype exportedType) const {
  std::array<size_t, READKV_MAX_RANK> shape{};
  std::copy_n(view.sizes, view.rank, shape.begin());
  const bool onHost = gpuOrdinal == kHost;
  return nb::ndarray<Framework>(
             view.data, view.rank, shape.data(), nb::find(this), view.strides, exportedType,
             onHost ? nb::device::cpu::value : nb::device::cuda::value, onHost ? 0 : gpuOrdinal)
      .cast(nb::rv_policy::reference);
}

void Array::bind(nb::module_ &module) {
  using namespace nb::literals;
  nb::class_<Array>(module, "Array")
      .def(nb::init<nb::handle, const char *, bool>(), "source"_a, "name"_a, "bfloat16"_a = false)
      .def_prop_ro("shape",
                   [](const Array &self) { return toTuple(self.view.sizes, self.view.rank); })
      .def_prop_ro("strides",
                   [](const Array &self) { return toTuple(self.view.strides, self.view.rank); })
      .def("strided", &Array::createStridedView, "shape"_a, "strides"_a, "offset"_a = 0)
      .def_prop_ro("dtype", [](const Array &self) { return formatTypeName(self.type); })
      .def_prop_ro("device", [](const Array &self) { return formatDeviceName(self.gpuOrdinal); })
      .def_prop_ro("address",
                   [](const Array &self) { return reinterpret_cast<uintptr_t>(self.view.data); })
      .def_ro("writable", &Array::writable)
      .def("dlpack", [](const Array &self) { return self.exportAs<nb::array_api>(self.type); })
      .def("numpy", [](const Array &self) {
        if (self.gpuOrdinal != kHost)
          throw std::invalid_argument("expected a host array, got one on a GPU");
        const bool bfloat16 = self.type == createType(Code::Bfloat, 16);
        return self.exportAs<nb::numpy>(bfloat16 ? createType(Code::UInt, 16) : self.type);
      });
}

} // namespace readkv::python
