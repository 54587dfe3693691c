// The entry points of libreadkv-compiler.so. docs/kernel-abi.md describes requests and responses.
#ifndef READKV_COMPILER_API_H
#define READKV_COMPILER_API_H

#include <cstddef>

extern "C" {

/// Receives one named part of a response. `data` is valid only during the call.
using ReadKVCompilerSink = void (*)(void *user, const char *part, const char *data, size_t size);

/// Compiles `request`, a JSON object. Returns 0 after passing the parts "mlir", "code" and "launch"
/// to `sink`, or 1 after passing "error". Thread-safe.
int readkv_compiler_compile(const char *request, ReadKVCompilerSink sink, void *user);

/// The READKV_BUILD_ID of this library, which the runtime's must equal.
const char *readkv_compiler_build_id();

/// The main function of readkv-opt, exported so that a distribution has one copy of LLVM.
int readkv_compiler_opt_main(int argc, char **argv);
}

#endif // READKV_COMPILER_API_H
