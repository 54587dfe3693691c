#pragma once

#include <cstdio>
#include <cstdlib>
#include <sstream>

namespace readkv::llamacpp {

/// Prints the message and exits. Most ggml callbacks cannot return an error, and some
/// are called from destructors.
template <class... Parts>
[[noreturn]] void exitWithError(const Parts &...parts) {
  std::ostringstream message;
  (message << ... << parts);
  std::fprintf(stderr, "\nReadKV: %s\n", message.str().c_str());
  std::fflush(nullptr);
  std::_Exit(EXIT_FAILURE);
}

template <class... Parts>
void require(bool condition, const Parts &...parts) {
  if (!condition)
    exitWithError(parts...);
}

} // namespace readkv::llamacpp
