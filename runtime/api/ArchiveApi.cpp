// Archives: the container of cache files.
#include "api/Boundary.h"

using namespace readkv;

readkv_archive::readkv_archive(Archive content) : archive(std::move(content)) {
  for (const auto &[name, tensor] : archive.getTensors())
    tensors.push_back({name.c_str(), tensor.type->name, static_cast<int32_t>(tensor.shape.size()),
                       tensor.shape.data(), archive.getData(name)});
}

readkv_status readkv_archive_create(const char *sections, const readkv_archive_tensor *tensors,
                                    size_t count, readkv_archive **archive) {
  return translateExceptions([&] {
    readkv_archive *&result = resetOutput(archive, "archive");
    Archive content(&requireNonNull(sections, "sections"));
    for (const readkv_archive_tensor &tensor : requireSpan(tensors, count, "tensors")) {
      requireRange("the rank of a tensor", tensor.rank, 0, INT32_MAX);
      const auto sizes = requireSpan(tensor.sizes, tensor.rank, "the sizes of a tensor");
      content.addTensorView(&requireNonNull(tensor.name, "the name of a tensor"),
                            &requireNonNull(tensor.dtype, "the dtype of a tensor"),
                            {sizes.begin(), sizes.end()}, tensor.data);
    }
    result = new readkv_archive(std::move(content));
  });
}

readkv_status readkv_archive_open(const char *path, const char *format, readkv_archive **archive) {
  return translateExceptions([&] {
    readkv_archive *&result = resetOutput(archive, "archive");
    requireNonNull(format, "format");
    result = addPathToErrors(&requireNonNull(path, "path"),
                             [&] { return new readkv_archive(Archive::open(path, format)); });
  });
}

void readkv_archive_destroy(readkv_archive *archive) { delete archive; }

readkv_status readkv_archive_write(const readkv_archive *archive, const char *path,
                                   const char *format) {
  return translateExceptions([&] {
    const Archive &content = requireNonNull(archive, "archive").archive;
    requireNonNull(format, "format");
    addPathToErrors(&requireNonNull(path, "path"), [&] { content.write(path, format); });
  });
}

const char *readkv_archive_get_sections(const readkv_archive *archive) {
  return archive ? archive->archive.getSections().c_str() : "";
}

const readkv_archive_tensor *readkv_archive_get_tensors(const readkv_archive *archive,
                                                        size_t *count) {
  if (count)
    *count = archive ? archive->tensors.size() : 0;
  return archive ? archive->tensors.data() : nullptr;
}

readkv_status readkv_archive_read_tensor(const readkv_archive *archive, const char *name,
                                         void *destination, size_t bytes) {
  return translateExceptions([&] {
    const Archive &content = requireNonNull(archive, "archive").archive;
    const size_t expected = content.getTensor(&requireNonNull(name, "name")).byteCount;
    require(bytes == expected, "bytes must be the size of {}, {}, but is {}", name, expected,
            bytes);
    require(destination || bytes == 0, "destination must not be null");
    content.readTensor(name, 0, destination, bytes);
  });
}
