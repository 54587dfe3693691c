#include "Archive.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <span>

namespace readkv::python {
namespace {

using Bytes = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using WritableBytes = nb::ndarray<uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
/// The name, dtype, shape and data.
using Tensor = std::tuple<std::string, std::string, std::vector<int64_t>, Bytes>;

Archive createArchive(const char *sections, const nb::tuple &tensorTuple) {
  const auto tensors = nb::cast<std::vector<Tensor>>(tensorTuple, /*convert=*/false);
  std::vector<readkv_archive_tensor> views;
  views.reserve(tensors.size());
  for (const auto &[name, dtype, shape, data] : tensors)
    views.push_back({name.c_str(), dtype.c_str(), static_cast<int32_t>(shape.size()), shape.data(),
                     data.data()});
  return {tensorTuple, createHandle(readkv_archive_create, readkv_archive_destroy, sections,
                                    views.data(), views.size())};
}

Archive openArchive(const nb::bytes &path, const char *format) {
  readkv_archive *archive = nullptr;
  checkFileStatus(callWithoutGil(readkv_archive_open, getPathString(path), format, &archive), path);
  return {{}, {archive, readkv_archive_destroy}};
}

void writeArchive(const Archive &self, const nb::bytes &path, const char *format) {
  checkFileStatus(
      callWithoutGil(readkv_archive_write, self.handle.get(), getPathString(path), format), path);
}

nb::dict listTensors(const Archive &self) {
  size_t count = 0;
  const readkv_archive_tensor *tensors = readkv_archive_get_tensors(self.handle.get(), &count);
  nb::dict result;
  for (const readkv_archive_tensor &tensor : std::span(tensors, count))
    result[tensor.name] =
        nb::make_tuple(tensor.dtype, std::vector(tensor.sizes, tensor.sizes + tensor.rank),
                       reinterpret_cast<uintptr_t>(tensor.data));
  return result;
}

void readTensor(const Archive &self, const char *name, const WritableBytes &destination) {
  checkStatus(callWithoutGil(readkv_archive_read_tensor, self.handle.get(), name,
                             destination.data(), destination.size()));
}

} // namespace

void Archive::bind(nb::module_ &module) {
  using namespace nb::literals;
  nb::class_<Archive>(module, "Archive")
      .def_static("create", createArchive, "sections"_a, "tensors"_a)
      .def_static("open", openArchive, "path"_a, "format"_a)
      .def("write", writeArchive, "path"_a, "format"_a)
      .def("get_sections",
           [](const Archive &self) { return readkv_archive_get_sections(self.handle.get()); })
      .def("list_tensors", listTensors)
      .def("read_tensor", readTensor, "name"_a, "destination"_a.noconvert());
  module.attr("ARCHIVE_VERSION") = READKV_ARCHIVE_VERSION;
  module.attr("CACHE_SECTION") = READKV_CACHE_SECTION;
}

} // namespace readkv::python
