#include "ManagedCache.h"

#include "Allocator.h"
#include "Archive.h"
#include "BorrowedArray.h"
#include "CallOptions.h"
#include "Profile.h"
#include "RecursiveLock.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace readkv::python {
namespace {

using namespace nb::literals;

/// The reader, the budget, the scalars and the depth rule.
using Reader = std::tuple<int32_t, int32_t, Scalars, std::optional<std::string>>;

/// Calls that keep the GIL would deadlock with another thread's allocator callback, so the caller
/// must serialize the calls on one cache.
class ManagedCache {
public:
  static ManagedCache create(const std::shared_ptr<Device> &device, int32_t kvHeads, int32_t keyDim,
                             int32_t valueDim, int32_t batch, const BitPair &storedBits,
                             int32_t code, const Profile *profile, nb::handle allocate) {
    ManagedCache cache(device, allocate);
    readkv_managed_cache_options options = cache.createOptions(profile);
    options.batch = batch;
    options.value_dim = valueDim;
    options.stored_bits = convertPair(storedBits);
    options.code = static_cast<readkv_code>(code);
    checkStatus(cache.createHandle(readkv_managed_cache_create, device->getHandle().get(), kvHeads,
                                   keyDim, &options));
    return cache;
  }

  static ManagedCache load(const std::shared_ptr<Device> &device, const nb::bytes &path,
                           nb::handle allocate) {
    ManagedCache cache(device, allocate);
    const readkv_managed_cache_options options = cache.createOptions(nullptr);
    checkFileStatus(cache.createHandle(readkv_managed_cache_load, device->getHandle().get(),
                                       getPathString(path), &options),
                    path);
    return cache;
  }

  static ManagedCache importSection(const std::shared_ptr<Device> &device, const Archive &archive,
                                    const char *section, const Profile *profile,
                                    nb::handle allocate) {
    ManagedCache cache(device, allocate);
    const readkv_managed_cache_options options = cache.createOptions(profile);
    checkStatus(cache.createHandle(readkv_managed_cache_import, device->getHandle().get(),
                                   archive.handle.get(), section, &options));
    return cache;
  }

  ManagedCache copy() const {
    ManagedCache duplicate = *this;
    checkStatus(duplicate.createHandle(readkv_managed_cache_copy, handle.get()));
    return duplicate;
  }

  void save(const nb::bytes &path) const {
    checkFileStatus(invoke(readkv_managed_cache_save, handle.get(), getPathString(path)), path);
  }

  Archive exportArchive(bool includesProfile) const {
    readkv_archive *archive = nullptr;
    run(readkv_managed_cache_export, includesProfile, &archive);
    return {{}, {archive, readkv_archive_destroy}};
  }

  void append(const Array &keyArray, const Array &valueArray, Stream stream,
              std::optional<std::vector<int32_t>> counts, const Array *cos, const Array *sin,
              bool interleaved) const {
    const readkv_array keys = device->getView(&keyArray, "keys");
    const readkv_array values = device->getView(&valueArray, "values");
    readkv_append_options options = createAppendOptions(*device, cos, sin, interleaved);
    if (counts) {
      const int64_t batch = std::ssize(*counts);
      options.counts = readkv_dense_array(counts->data(), READKV_I32, 1, &batch);
    }
    run(readkv_managed_cache_append, &keys, &values, &options, toStreamHandle(stream));
  }

  bool tryAppend(RecursiveLock &lock, nb::handle keyObject, nb::handle valueObject,
                 Stream stream) const {
    if (!keyObject.type().is(valueObject.type()))
      return false;
    const std::lock_guard guard(lock);
    readkv_array keys, values;
    if (!borrowArray(keyObject, device->getGpu(), keys) ||
        !borrowArray(valueObject, device->getGpu(), values))
      return false;
    const readkv_status status = invoke(readkv_managed_cache_append, handle.get(), &keys, &values,
                                        nullptr, toStreamHandle(stream));
    if (status != READKV_INVALID_ARGUMENT)
      checkStatus(status);
    return status == READKV_OK;
  }

  void attend(const Array &queryArray, const Array &outputArray, const Reader &reader,
              Stream stream, const Array *bitsRead, const Array *sinks, const Array *alibi,
              const Array *mask, const Array *lse, const Array *keyDepths, const Array *valueDepths,
              const Array *pageKeyDepths) const {
    const readkv_array queries = device->getView(&queryArray, "queries");
    const readkv_array output = device->getView(&outputArray, "output", Access::Write);
    const auto &[kind, budget, scalars, depthRule] = reader;
    readkv_attend_options options;
    readkv_managed_cache_attend_options_init(handle.get(), &options, sizeof options);
    options.reader = static_cast<readkv_reader>(kind);
    options.budget = static_cast<readkv_budget>(budget);
    options.depth_rule = depthRule ? depthRule->c_str() : nullptr;
    setScalars(options, scalars);
    setArrays(options, *device,
              {sinks, alibi, mask, lse, keyDepths, valueDepths, bitsRead, pageKeyDepths});
    run(readkv_managed_cache_attend, &queries, &output, &options, toStreamHandle(stream));
  }

  void dequantize(int32_t bits, const Array &keyArray, const Array &valueArray,
                  Stream stream) const {
    const readkv_array keys = device->getView(&keyArray, "keys", Access::Write);
    const readkv_array values = device->getView(&valueArray, "values", Access::Write);
    run(readkv_managed_cache_dequantize, bits, &keys, &values, toStreamHandle(stream));
  }

  void dequantizeRange(int32_t sequence, int32_t first, int32_t count, int32_t bits,
                       const Array &keyArray, const Array &valueArray, Stream stream) const {
    const readkv_array keys = device->getView(&keyArray, "keys", Access::Write);
    const readkv_array values = device->getView(&valueArray, "values", Access::Write);
    run(readkv_managed_cache_dequantize_range, sequence, first, count, bits, &keys, &values,
        toStreamHandle(stream));
  }

  /// `Function` is readkv_managed_cache_crop, _drop or _select.
  template <auto Function>
  void edit(const std::vector<int32_t> &integers) const {
    run(Function, integers.data(), integers.size());
  }

  readkv_managed_cache_info getInfo() const {
    readkv_managed_cache_info info;
    checkStatus(readkv_managed_cache_get_info(handle.get(), &info, sizeof info));
    return info;
  }

  std::vector<int32_t> getLengths() const {
    std::vector<int32_t> lengths(getInfo().batch);
    checkStatus(readkv_managed_cache_get_lengths(handle.get(), lengths.data(), lengths.size()));
    return lengths;
  }

  nb::tuple copyProfile() const {
    readkv_profile_options options;
    readkv_profile_options_init(&options, sizeof options);
    run(readkv_managed_cache_get_profile, &options);
    const auto [keyBits, valueBits] = options.fitted_bits;
    return nb::make_tuple(copyProfileTensors(options), options.token_scales != 0,
                          keyBits > 0 ? std::optional(BitPair(keyBits, valueBits)) : std::nullopt);
  }

  const char *describePlans() const {
    const char *json = nullptr;
    run(readkv_managed_cache_describe_plans, &json);
    return json;
  }

  nb::tuple getView(bool isWritten, Stream stream) const {
    readkv_cache view;
    const char *layoutId = nullptr;
    run(readkv_managed_cache_get_view, isWritten, toStreamHandle(stream), &view, &layoutId);
    const auto owner = std::make_shared<ManagedCache>(*this);
    const auto wrap = [&](const readkv_array &array, const char *dtype) -> std::optional<Array> {
      if (!array.data)
        return std::nullopt;
      return Array(owner, array.data, device->getGpu(), dtype,
                   {array.sizes, array.sizes + array.rank});
    };
    return nb::make_tuple(layoutId, wrap(view.pages, "uint8"), wrap(view.page_table, "int32"),
                          wrap(view.lengths, "int32"), wrap(view.starts, "int32"));
  }

private:
  ManagedCache(const std::shared_ptr<Device> &device, nb::handle allocate) : device(device) {
    if (!allocate.is_none())
      allocator = std::make_shared<Allocator>(nb::cast<nb::callable>(allocate), device);
  }

  readkv_managed_cache_options createOptions(const Profile *profile) const {
    readkv_managed_cache_options options;
    readkv_managed_cache_options_init(&options, sizeof options);
    options.profile = profile ? profile->handle.get() : nullptr;
    if (allocator)
      options.allocator = allocator->getCallbacks();
    return options;
  }

  /// Calls a C function without the GIL, and raises what the allocator raised.
  template <typename Function, typename... Arguments>
  readkv_status invoke(Function function, Arguments... arguments) const {
    const readkv_status status = callWithoutGil(function, arguments...);
    if (allocator)
      Allocator::rethrowPendingError(status);
    return status;
  }

  template <typename Function, typename... Arguments>
  void run(Function function, Arguments... arguments) const {
    checkStatus(invoke(function, handle.get(), arguments...));
  }

  template <typename Function, typename... Arguments>
  readkv_status createHandle(Function function, Arguments... arguments) {
    readkv_managed_cache *created = nullptr;
    const readkv_status status = invoke(function, arguments..., &created);
    if (created)
      handle = {created, readkv_managed_cache_destroy};
    return status;
  }

  std::shared_ptr<Device> device;
  /// Null for the runtime's own. It is declared before `handle`, which uses it until destroyed.
  std::shared_ptr<Allocator> allocator;
  Handle<readkv_managed_cache> handle;
};

void bindCacheInfo(nb::module_ &module) {
  using Info = readkv_managed_cache_info;
  nb::class_<Info>(module, "CacheInfo")
      .def_ro("batch", &Info::batch)
      .def_ro("kv_heads", &Info::kv_heads)
      .def_ro("key_dim", &Info::key_dim)
      .def_ro("value_dim", &Info::value_dim)
      .def_prop_ro(
          "stored_bits",
          [](const Info &info) { return BitPair(info.stored_bits.key, info.stored_bits.value); })
      .def_prop_ro("code", [](const Info &info) { return int{info.code}; })
      .def_ro("page_tokens", &Info::page_tokens)
      .def_ro("max_length", &Info::max_length)
      .def_ro("max_sequence_pages", &Info::max_sequence_pages)
      .def_ro("used_bytes", &Info::used_bytes)
      .def_ro("reserved_bytes", &Info::reserved_bytes)
      .def_ro("profile_revision", &Info::profile_revision);
}

} // namespace

void bindManagedCache(nb::module_ &module) {
  bindCacheInfo(module);
  RecursiveLock::bind(module);
  nb::class_<ManagedCache>(module, "ManagedCache")
      .def_static("create", &ManagedCache::create, "device"_a, "kv_heads"_a, "key_dim"_a,
                  "value_dim"_a, "batch"_a, "stored_bits"_a, "code"_a, "profile"_a.none(),
                  "allocate"_a.none())
      .def_static("load", &ManagedCache::load, "device"_a, "path"_a, "allocate"_a.none())
      .def_static("import_section", &ManagedCache::importSection, "device"_a, "archive"_a,
                  "section"_a, "profile"_a.none(), "allocate"_a.none())
      .def("copy", &ManagedCache::copy)
      .def("save", &ManagedCache::save, "path"_a)
      .def("export_archive", &ManagedCache::exportArchive, "include_profile"_a)
      .def("append", &ManagedCache::append, "keys"_a, "values"_a, "stream"_a, "counts"_a.none(),
           "cos"_a = nb::none(), "sin"_a = nb::none(), "interleaved"_a = false)
      // Unnamed arguments select nanobind's faster dispatcher.
      .def("try_append", &ManagedCache::tryAppend)
      .def("attend", &ManagedCache::attend, "queries"_a, "output"_a, "reader"_a, "stream"_a,
           "bits_read"_a = nb::none(), "sinks"_a = nb::none(), "alibi"_a = nb::none(),
           "mask"_a = nb::none(), "lse"_a = nb::none(), "key_depths"_a = nb::none(),
           "value_depths"_a = nb::none(), "page_key_depths"_a = nb::none())
      .def("dequantize", &ManagedCache::dequantize, "bits"_a, "keys"_a, "values"_a, "stream"_a)
      .def("dequantize_range", &ManagedCache::dequantizeRange, "sequence"_a, "first"_a, "count"_a,
           "bits"_a, "keys"_a, "values"_a, "stream"_a)
      .def("crop", &ManagedCache::edit<readkv_managed_cache_crop>, "lengths"_a)
      .def("drop", &ManagedCache::edit<readkv_managed_cache_drop>, "counts"_a)
      .def("select", &ManagedCache::edit<readkv_managed_cache_select>, "sequences"_a)
      .def("get_info", &ManagedCache::getInfo)
      .def("get_lengths", &ManagedCache::getLengths)
      .def("copy_profile", &ManagedCache::copyProfile)
      .def("describe_plans", &ManagedCache::describePlans)
      .def("get_view", &ManagedCache::getView, "is_written"_a, "stream"_a);
}

} // namespace readkv::python
