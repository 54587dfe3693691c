// A library opened at run time.
#pragma once

#include "support/Error.h"

#include <dlfcn.h>

namespace readkv {

/// The library is never closed, because neither LLVM nor the CUDA driver supports unloading.
class SharedLibrary {
public:
  /// `role` and `remedy` are used in the error message if the library or a symbol is missing.
  SharedLibrary(const std::string &path, const char *role, const char *remedy)
      : handle(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)), role(role), remedy(remedy) {
    if (!handle)
      failToLoad();
  }

  template <class Function>
  Function *getSymbol(const char *name) const {
    void *address = dlsym(handle, name);
    if (!address)
      failToLoad();
    return reinterpret_cast<Function *>(address);
  }

private:
  [[noreturn]] void failToLoad() const {
    fail(READKV_UNAVAILABLE, "cannot load {} ({}). {}", role, dlerror(), remedy);
  }

  void *handle;
  const char *role;
  const char *remedy;
};

} // namespace readkv
