// Standard kernels compiled ahead of time: NAME.mlir, NAME.ptx or NAME.bin, and NAME.json.
#pragma once

#include "kernel/Artifact.h"
#include "support/Files.h"

namespace readkv {

/// `kernel` is the `kernel` object of a request, in both functions.
void compileToDirectory(const fs::path &directory, const nlohmann::json &kernel,
                        const std::string &target);

/// Rejects files that are damaged, from another build or for another geometry.
Artifact readFromDirectory(const fs::path &directory, const nlohmann::json &kernel);

} // namespace readkv
