// A mock of a compiler library from another build.
#include "readkv/Compiler/Api.h"

const char *readkv_compiler_build_id() { return "another"; }
