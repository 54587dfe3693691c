#include "BorrowedArray.h"

#include "Array.h"

#include <algorithm>

namespace readkv::python {
namespace {

constexpr int kRank = 4;

/// The start of DLPackExchangeAPI, in major version 1 of DLPack.
struct ExchangeApi {
  uint32_t majorVersion;
  uint32_t minorVersion;
  void *previousApi;
  void *managedTensorFunctions[3];
  int (*viewTensor)(void *object, nb::dlpack::dltensor *tensor);
};

/// Null if the type of `source` has no exchange API. The latest result is cached, under the GIL.
const ExchangeApi *findExchangeApi(nb::handle source) {
  static nb::handle cachedType;
  static const ExchangeApi *cachedApi = nullptr;
  if (source.type().is(cachedType))
    return cachedApi;
  constexpr const char *kCapsuleName = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(source.type(), "__dlpack_c_exchange_api__", nb::none());
  const auto *api =
      static_cast<const ExchangeApi *>(PyCapsule_IsValid(capsule.ptr(), kCapsuleName)
                                           ? PyCapsule_GetPointer(capsule.ptr(), kCapsuleName)
                                           : nullptr);
  cachedApi = api && api->majorVersion == 1 && api->viewTensor ? api : nullptr;
  std::exchange(cachedType, source.type().inc_ref()).dec_ref();
  return cachedApi;
}

/// PyTorch can negate a tensor by a flag, which DLPack omits.
bool isLazilyNegated(nb::handle tensor) {
  static const nb::handle methodName = PyUnicode_InternFromString("is_neg");
  return tensor.attr(methodName)().ptr() != Py_False;
}

bool borrowTensor(nb::handle source, int gpu, readkv_array &view) {
  const ExchangeApi *api = findExchangeApi(source);
  if (!api || isLazilyNegated(source))
    return false;
  nb::dlpack::dltensor tensor;
  if (api->viewTensor(source.ptr(), &tensor) != 0) {
    PyErr_Clear();
    return false;
  }
  const auto [deviceType, deviceId] = tensor.device;
  const bool isOnDevice = gpu == kHost ? deviceType == nb::device::cpu::value
                                       : deviceType == nb::device::cuda::value && deviceId == gpu;
  const std::optional<readkv_dtype> dtype = convertDtype(tensor.dtype);
  if (!isOnDevice || !dtype || tensor.ndim != kRank || !tensor.strides)
    return false;
  view = {static_cast<std::byte *>(tensor.data) + tensor.byte_offset, *dtype, kRank, {}, {}};
  std::copy_n(tensor.shape, kRank, view.sizes);
  std::copy_n(tensor.strides, kRank, view.strides);
  return true;
}

/// The start of PyArrayObject_fields, which is part of the ABI of NumPy 1 and 2.
struct NumpyArray {
  static constexpr int kAlignedFlag = 0x100;

  PyObject header;
  void *data;
  int rank;
  const Py_ssize_t *shape;
  const Py_ssize_t *byteStrides;
  PyObject *base;
  PyObject *dtype;
  int flags;
};

/// Objects of NumPy, which are never released.
nb::handle arrayType, float32Dtype, float16Dtype;

bool borrowNumpyArray(const NumpyArray &array, readkv_array &view) {
  // Equal dtypes are usually identical, but not after unpickling.
  const nb::handle dtype = array.dtype;
  const bool isFloat32 = !dtype.is(float16Dtype) && dtype.equal(float32Dtype);
  if (array.rank != kRank || !(array.flags & NumpyArray::kAlignedFlag) ||
      (!isFloat32 && !dtype.equal(float16Dtype)))
    return false;
  view = {array.data, isFloat32 ? READKV_F32 : READKV_F16, kRank, {}, {}};
  for (int axis = 0; axis < kRank; ++axis) {
    view.sizes[axis] = array.shape[axis];
    view.strides[axis] = isFloat32 ? array.byteStrides[axis] / 4 : array.byteStrides[axis] / 2;
  }
  return true;
}

} // namespace

bool borrowArray(nb::handle source, int gpu, readkv_array &view) {
  if (!arrayType) {
    const nb::module_ numpy = nb::module_::import_("numpy");
    float32Dtype = numpy.attr("dtype")("float32").release();
    float16Dtype = numpy.attr("dtype")("float16").release();
    arrayType = nb::object(numpy.attr("ndarray")).release();
  }
  if (!source.type().is(arrayType))
    return borrowTensor(source, gpu, view);
  return gpu == kHost && borrowNumpyArray(*reinterpret_cast<NumpyArray *>(source.ptr()), view);
}

} // namespace readkv::python
