#include "readkv/Compiler/Api.h"

int main(int argc, char **argv) { return readkv_compiler_opt_main(argc, argv); }
