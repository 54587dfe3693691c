// Profiles, their files and their reading policy.
#include "api/Boundary.h"
#include "profile/ProfileFile.h"
#include "profile/Rotation.h"

using namespace readkv;

struct readkv_profile_file {
  ProfileFile file;
};

namespace {

std::string_view viewContent(const void *content, size_t bytes) {
  return {&requireNonNull(static_cast<const char *>(content), "content"), bytes};
}

} // namespace

void readkv_profile_options_init(readkv_profile_options *options, size_t size) {
  initOptions(options, size, getProfileDefaults());
}

readkv_status readkv_profile_create(readkv_device *device, const readkv_profile_options *options,
                                    readkv_profile **profile) {
  return translateExceptions([&] {
    readkv_profile *&result = resetOutput(profile, "profile");
    result = new readkv_profile(requireNonNull(device, "device").store->device,
                                resolveOptions(options, getProfileDefaults()));
  });
}

readkv_status readkv_profile_create_rotation(readkv_device *device, int32_t kv_heads,
                                             int32_t key_dim, int32_t value_dim, uint64_t seed,
                                             readkv_profile **profile) {
  return translateExceptions([&] {
    readkv_profile *&result = resetOutput(profile, "profile");
    result = new readkv_profile(
        requireNonNull(device, "device").store->device,
        ProfileArrays::createRotation(kv_heads, key_dim, value_dim, seed).getOptions());
  });
}

readkv_status readkv_profile_load(readkv_device *device, const char *path, int32_t layer,
                                  readkv_profile **profile) {
  return translateExceptions([&] {
    readkv_profile *&result = resetOutput(profile, "profile");
    const std::shared_ptr<Device> &owner = requireNonNull(device, "device").store->device;
    const ProfileFile file = ProfileFile::read(&requireNonNull(path, "path"));
    try {
      result = new readkv_profile(owner, file.getLayerOptions(layer));
    } catch (const Error &error) {
      fail(error.status, "{}: {}", path, error.what());
    }
  });
}

void readkv_profile_destroy(readkv_profile *profile) { delete profile; }

readkv_status readkv_compute_rotation(int32_t kv_heads, int32_t key_dim, int32_t value_dim,
                                      uint64_t seed, float *key_basis, float *value_basis) {
  return translateExceptions([&] {
    checkProfileSizes(kv_heads, key_dim, value_dim);
    computeRotation(kv_heads, key_dim, value_dim, seed, &requireNonNull(key_basis, "key_basis"),
                    &requireNonNull(value_basis, "value_basis"));
  });
}

readkv_status readkv_check_fitted_bits(readkv_bit_pair fitted_bits, readkv_bit_pair stored_bits) {
  return translateExceptions([&] {
    if (isRecorded(fitted_bits))
      checkStoredBits("fitted_bits", fitted_bits);
    checkStoredBits("stored_bits", stored_bits);
    checkFittedBits(fitted_bits, stored_bits);
  });
}

readkv_status readkv_split_rate(double read_bits, readkv_bit_pair stored_bits,
                                const double *key_lead, readkv_bit_pair *rates) {
  return translateExceptions([&] {
    requireNonNull(rates, "rates") =
        splitRate(read_bits, stored_bits, key_lead ? std::optional(*key_lead) : std::nullopt);
  });
}

readkv_status readkv_profile_file_open(const char *path, readkv_profile_file **file) {
  return translateExceptions([&] {
    readkv_profile_file *&result = resetOutput(file, "file");
    result = new readkv_profile_file{ProfileFile::read(&requireNonNull(path, "path"))};
  });
}

readkv_status readkv_profile_file_parse(const void *content, size_t bytes,
                                        readkv_profile_file **file) {
  return translateExceptions([&] {
    readkv_profile_file *&result = resetOutput(file, "file");
    result = new readkv_profile_file{ProfileFile::parse(viewContent(content, bytes))};
  });
}

void readkv_profile_file_close(readkv_profile_file *file) { delete file; }

int32_t readkv_profile_file_get_layer_count(const readkv_profile_file *file) {
  return file ? file->file.getPolicy().getLayerCount() : 0;
}

int32_t readkv_profile_file_has_layer(const readkv_profile_file *file, int32_t layer) {
  return file && file->file.getPolicy().hasLayer(layer);
}

readkv_status readkv_profile_file_get_layer(const readkv_profile_file *file, int32_t layer,
                                            readkv_profile_options *options) {
  return translateExceptions([&] {
    const size_t size = resolveOptions(options, getProfileDefaults()).size;
    initOptions(options, size, requireNonNull(file, "file").file.getLayerOptions(layer));
  });
}

readkv_status readkv_profile_file_get_rates(const readkv_profile_file *file, int32_t layer,
                                            double read_bits, readkv_bit_pair stored_bits,
                                            readkv_bit_pair *rates) {
  return translateExceptions([&] {
    requireNonNull(rates, "rates") =
        requireNonNull(file, "file").file.getPolicy().getRates(layer, read_bits, stored_bits);
  });
}

int32_t readkv_profile_file_get_recent(const readkv_profile_file *file) {
  return file ? file->file.getPolicy().getRecent() : 0;
}

int32_t readkv_profile_file_is_sensitive(const readkv_profile_file *file, int32_t layer,
                                         double key_bits) {
  return file && file->file.getPolicy().isSensitive(layer, key_bits);
}

const char *readkv_profile_file_get_metadata(const readkv_profile_file *file) {
  return file ? file->file.getMetadataText().c_str() : "";
}

readkv_status readkv_profile_file_compute_checksum(const void *content, size_t bytes,
                                                   char checksum[READKV_CHECKSUM_SIZE]) {
  return translateExceptions([&] {
    const std::string digest = ProfileFile::computeChecksum(viewContent(content, bytes));
    std::memcpy(&requireNonNull(checksum, "checksum"), digest.c_str(), READKV_CHECKSUM_SIZE);
  });
}
