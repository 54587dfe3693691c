# The extension module, the package in the build tree, and the contents of the wheel.
#
# The top-level project includes this file. It is also a project by itself, which takes the
# libraries from the finished build in READKV_BUILD_DIR, so that a wheel for another Python does
# not compile the compiler again.
cmake_minimum_required(VERSION 3.25)

if(CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
  project(ReadKVPython LANGUAGES CXX)
  if(NOT EXISTS "${READKV_BUILD_DIR}/lib/libreadkv.so")
    message(FATAL_ERROR "Set READKV_BUILD_DIR to a finished build of ReadKV")
  endif()
  include(../cmake/SelfContained.cmake)
  add_library(readkv SHARED IMPORTED)
  add_library(readkv-compiler SHARED IMPORTED)
  add_executable(readkv-opt IMPORTED)
  file(REAL_PATH "${READKV_BUILD_DIR}/lib/libreadkv.so" runtime_library)
  set_target_properties(readkv PROPERTIES
    IMPORTED_LOCATION "${runtime_library}"
    INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CURRENT_SOURCE_DIR}/../include")
  set_target_properties(readkv-compiler PROPERTIES
    IMPORTED_LOCATION "${READKV_BUILD_DIR}/lib/libreadkv-compiler.so")
  set_target_properties(readkv-opt PROPERTIES
    IMPORTED_LOCATION "${READKV_BUILD_DIR}/bin/readkv-opt")
  # The stable ABI that nanobind needs begins at 3.12. Python 3.11 gets that build's own module.
  file(GLOB module_3_11 "${READKV_BUILD_DIR}/python/readkv/_core.cpython-311-*.so")
  if(NOT module_3_11)
    message(FATAL_ERROR "${READKV_BUILD_DIR} has no extension module for Python 3.11")
  endif()
  install(PROGRAMS ${module_3_11} DESTINATION readkv COMPONENT python)
  set(CMAKE_UNITY_BUILD ON) # Nothing lints this copy, so it can be compiled in fewer pieces.
endif()

# Development.SABIModule needs CMake 3.26, which scikit-build-core brings for the wheel.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
  ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

set(package "${PROJECT_BINARY_DIR}/python/readkv")
nanobind_add_module(readkv-python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN readkv
  extension/Allocator.cpp
  extension/Archive.cpp
  extension/Array.cpp
  extension/BorrowedArray.cpp
  extension/Buffer.cpp
  extension/Device.cpp
  extension/Kernel.cpp
  extension/ManagedCache.cpp
  extension/Module.cpp
  extension/Plan.cpp
  extension/Profile.cpp
  extension/ProfileFile.cpp
  extension/Status.cpp)
target_compile_features(readkv-python PRIVATE cxx_std_20)
target_link_libraries(readkv-python PRIVATE readkv)
readkv_export_only(readkv-python PyInit__core)
readkv_embed_libstdcxx(readkv-python)
# An RPATH, unlike a RUNPATH, lets a conda environment's Python supply its own libgcc.
target_link_options(readkv-python PRIVATE LINKER:--disable-new-dtags)
set_target_properties(readkv-python PROPERTIES
  OUTPUT_NAME _core
  LIBRARY_OUTPUT_DIRECTORY "${package}"
  BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH "$ORIGIN/lib")

if(SKBUILD)
  install(TARGETS readkv-python LIBRARY DESTINATION readkv COMPONENT python)
  install(PROGRAMS "$<TARGET_FILE:readkv>" "$<TARGET_FILE:readkv-compiler>"
    DESTINATION readkv/lib COMPONENT python)
  # For -lreadkv. A wheel cannot hold a symbolic link.
  install(PROGRAMS "$<TARGET_FILE:readkv>" DESTINATION readkv/lib RENAME libreadkv.so
    COMPONENT python)
  # Symbol names are a third of the compiler, and CMake strips only what install(TARGETS) copies.
  install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND \"${CMAKE_STRIP}\"
    \"\${CMAKE_INSTALL_PREFIX}/readkv/lib/libreadkv-compiler.so\")" COMPONENT python)
  install(PROGRAMS "$<TARGET_FILE:readkv-opt>" DESTINATION readkv/bin COMPONENT python)
  install(FILES ../include/readkv/readkv.h DESTINATION readkv/include/readkv COMPONENT python)

  set(licenses "${SKBUILD_METADATA_DIR}/licenses")
  readkv_install_licenses("${licenses}" COMPONENT licenses)
  execute_process(COMMAND "${Python_EXECUTABLE}" -c [[
from importlib.metadata import files
print(next(file.locate() for file in files("nanobind") if file.name == "LICENSE"))]]
    OUTPUT_VARIABLE nanobind_license OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  install(FILES "${nanobind_license}" DESTINATION "${licenses}" RENAME nanobind.txt
    COMPONENT licenses)
  # nanobind embeds this library, whose license is only at the top of its headers.
  file(READ "${NB_DIR}/ext/robin_map/include/tsl/robin_map.h" header)
  string(FIND "${header}" "#ifndef" end)
  string(SUBSTRING "${header}" 0 ${end} notice)
  file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/robin-map.txt" "${notice}")
  install(FILES "${CMAKE_CURRENT_BINARY_DIR}/robin-map.txt" DESTINATION "${licenses}"
    COMPONENT licenses)
else()
  # Links give build/python/readkv the wheel's layout, and edits to the sources need no build.
  set(root "${CMAKE_CURRENT_SOURCE_DIR}/readkv")
  file(GLOB_RECURSE sources RELATIVE "${root}" CONFIGURE_DEPENDS
    readkv/*.py readkv/*.pyi readkv/py.typed)
  file(GLOB_RECURSE links "${package}/*.py")
  foreach(link IN LISTS links)
    if(NOT EXISTS "${link}") # A dangling link.
      file(REMOVE "${link}")
    endif()
  endforeach()
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH directory)
    file(MAKE_DIRECTORY "${package}/${directory}")
    file(CREATE_LINK "${root}/${source}" "${package}/${source}" SYMBOLIC)
  endforeach()
  foreach(directory bin lib)
    file(CREATE_LINK "${PROJECT_BINARY_DIR}/${directory}" "${package}/${directory}" SYMBOLIC)
  endforeach()
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/include" "${package}/include" SYMBOLIC)
endif()
