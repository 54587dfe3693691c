# The simulator can share a misreading of the ISA with the compiler that it tests. These tests
# therefore run PTX from nvcc and clang, and compare the results with the host's. They have not been
# run on a GPU. They need nvcc 13, cuda.h, CuTe (conda-forge's cutlass), clang 22, GoogleTest and
# nlohmann/json.

find_program(READKV_NVCC nvcc PATHS ${CMAKE_SOURCE_DIR}/.tools/cuda/bin
  DOC "nvcc 13, for the simulator's tests")
find_program(READKV_NVPTX_CLANG clang++-22 DOC "A clang that targets NVPTX, for the simulator's tests")
find_path(READKV_CUTLASS_INCLUDE cute/tensor.hpp HINTS ${CMAKE_SOURCE_DIR}/.tools/cuda/include
  DOC "The include directory that contains cute/")
if(EXISTS "${READKV_NVCC}")
  file(REAL_PATH ${READKV_NVCC} nvcc_path)
  cmake_path(GET nvcc_path PARENT_PATH nvcc_directory)
  find_path(READKV_CUDA_INCLUDE cuda.h HINTS ${nvcc_directory}/..
    PATH_SUFFIXES include targets/x86_64-linux/include targets/sbsa-linux/include)
endif()
find_package(GTest QUIET)
find_package(nlohmann_json QUIET)

set(missing)
foreach(variable READKV_NVCC READKV_NVPTX_CLANG)
  if(NOT EXISTS "${${variable}}")
    list(APPEND missing ${variable})
  endif()
endforeach()
if(NOT EXISTS "${READKV_CUTLASS_INCLUDE}/cute/tensor.hpp")
  list(APPEND missing READKV_CUTLASS_INCLUDE)
endif()
if(NOT EXISTS "${READKV_CUDA_INCLUDE}/cuda.h")
  list(APPEND missing READKV_CUDA_INCLUDE)
endif()
foreach(package GTest nlohmann_json)
  if(NOT ${package}_FOUND)
    list(APPEND missing ${package})
  endif()
endforeach()

if(missing)
  # Everything else still builds, but the test target fails instead of being omitted.
  add_custom_target(readkv-ptxsim-tests
    COMMAND ${CMAKE_COMMAND} -E echo
      "error: readkv-ptxsim-tests has missing dependencies:" ${missing}
    COMMAND ${CMAKE_COMMAND} -E false
    VERBATIM)
  add_test(NAME ptxsim
    COMMAND ${CMAKE_COMMAND} --build ${CMAKE_BINARY_DIR} --target readkv-ptxsim-tests)
  return()
endif()

set(ptx_files)
# Compiles kernels/<source>.cu to <name>.ptx. The remaining arguments are the command.
macro(readkv_add_ptx name source)
  set(input ${CMAKE_CURRENT_SOURCE_DIR}/kernels/${source}.cu)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${name}.ptx)
  add_custom_command(OUTPUT ${output}
    COMMAND ${ARGN} -std=c++17 -MD -MF ${output}.d -MT ${output} ${input} -o ${output}
    DEPENDS ${input}
    DEPFILE ${output}.d
    VERBATIM)
  list(APPEND ptx_files ${output})
endmacro()

foreach(source Cooperation Faults Intrinsics MatrixProducts Portable)
  readkv_add_ptx(${source} ${source} ${READKV_NVCC} --ptx -arch=sm_90 --fmad=false
    --expt-relaxed-constexpr -isystem ${READKV_CUTLASS_INCLUDE})
endforeach()
set(llvm ${READKV_NVPTX_CLANG} -x cuda -S -O3 --cuda-device-only -nocudainc -nocudalib
  -ffp-contract=off -Wno-unknown-cuda-version -Wno-psabi)
readkv_add_ptx(PortableLlvm Portable ${llvm} --cuda-gpu-arch=sm_80 --cuda-feature=+ptx78)
readkv_add_ptx(VectorsSm80 Vectors ${llvm} --cuda-gpu-arch=sm_80 --cuda-feature=+ptx78)
readkv_add_ptx(VectorsSm100 Vectors ${llvm} --cuda-gpu-arch=sm_100 --cuda-feature=+ptx88)

add_executable(readkv-ptxsim-tests
  CooperationTest.cpp
  CountersTest.cpp
  DriverTest.cpp
  FaultTest.cpp
  GlobalRaceTest.cpp
  GraphTest.cpp
  Harness.cpp
  IntrinsicsTest.cpp
  MatrixTest.cpp
  PortableTest.cpp
  VectorsTest.cpp
  ${ptx_files})
target_compile_definitions(readkv-ptxsim-tests PRIVATE PTX_DIRECTORY="${CMAKE_CURRENT_BINARY_DIR}")
# The expected values must be computed exactly as written.
target_compile_options(readkv-ptxsim-tests PRIVATE
  -O0 -fexceptions -fwrapv -ffp-contract=off -frounding-math)
target_include_directories(readkv-ptxsim-tests SYSTEM PRIVATE ${READKV_CUDA_INCLUDE})
target_precompile_headers(readkv-ptxsim-tests PRIVATE
  <cuda.h> <gtest/gtest.h> <nlohmann/json.hpp> <numeric> <random>)
target_link_libraries(readkv-ptxsim-tests PRIVATE
  readkv-ptxsim GTest::gtest_main nlohmann_json::nlohmann_json)
set_target_properties(readkv-ptxsim-tests PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
add_test(NAME ptxsim COMMAND readkv-ptxsim-tests)
