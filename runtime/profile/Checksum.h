// The checksum of a profile file, as docs/file-formats.md defines it.
#pragma once

#include "file/Safetensors.h"

namespace readkv {

/// SHA-256 in hexadecimal. `metadata` must have "format_version".
std::string computeProfileChecksum(const safetensors::Metadata &metadata,
                                   const safetensors::TensorInfos &tensors,
                                   std::string_view content);

} // namespace readkv
