# The PTX simulator and its tests. The library needs neither CUDA nor LLVM, and is not installed.

add_library(readkv-ptxsim SHARED
  driver/Chip.cpp
  driver/ControlApi.cpp
  driver/DeviceApi.cpp
  driver/Driver.cpp
  driver/ErrorApi.cpp
  driver/GraphApi.cpp
  driver/MemoryApi.cpp
  driver/ModuleApi.cpp
  driver/StreamApi.cpp
  machine/Addressing.cpp
  machine/Block.cpp
  machine/GlobalMemory.cpp
  machine/GlobalRaceDetector.cpp
  machine/SharedRaceDetector.cpp
  machine/Statistics.cpp
  machine/Warp.cpp
  ops/AsyncCopy.cpp
  ops/Atomic.cpp
  ops/Bits.cpp
  ops/Collective.cpp
  ops/Compare.cpp
  ops/Control.cpp
  ops/Convert.cpp
  ops/Float.cpp
  ops/Formats.cpp
  ops/Integer.cpp
  ops/Matrix.cpp
  ops/Memory.cpp
  ops/Move.cpp
  ops/Opcodes.cpp
  program/ControlFlow.cpp
  program/Decoder.cpp
  program/Module.cpp
  program/RegisterAllocation.cpp
  program/SpecialRegisters.cpp
  program/Symbols.cpp
  ptx/Lexer.cpp
  ptx/Parser.cpp
  ptx/Type.cpp)
target_include_directories(readkv-ptxsim PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_features(readkv-ptxsim PUBLIC cxx_std_20)
target_precompile_headers(readkv-ptxsim PRIVATE
  <algorithm> <cmath> <functional> <map> <memory> <mutex> <optional> <span> <stdexcept> <string>
  <unordered_map> <unordered_set> <vector>)

# Optimized in every build type, because it dominates the run time of the GPU tests. PTX integers
# wrap, and a PTX multiplication must not fuse with the following addition.
target_compile_options(readkv-ptxsim PRIVATE
  -O2 -fexceptions -fwrapv -ffp-contract=off -fno-math-errno -fno-trapping-math)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(READKV_PTXSIM_ARCH x86-64-v3 CACHE STRING "The -march of the PTX simulator")
  target_compile_options(readkv-ptxsim PRIVATE -march=${READKV_PTXSIM_ARCH})
endif()

target_link_options(readkv-ptxsim PRIVATE
  LINKER:-z,defs,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(readkv-ptxsim PROPERTIES
  CXX_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

add_subdirectory(checks)
