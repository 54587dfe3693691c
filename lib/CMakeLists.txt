# The dialect and the passes are compiled once, into archives that do not say which MLIR to link.
# The compiler library embeds a private one; the plugin and other projects share the system's.

# Defines a library from the sources under `directory`.
function(readkv_add_mlir_library name kind directory)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${directory}/*.cpp)
  add_library(${name} ${kind} ${sources})
  add_dependencies(${name} readkv-headers)
  target_include_directories(${name} PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>"
    PRIVATE Transforms)
  target_include_directories(${name} SYSTEM PRIVATE
    ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS} "${PROJECT_BINARY_DIR}/include")
  # This code runs for milliseconds; a kernel's compile time is spent in LLVM.
  target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:-O1> -fno-exceptions
    -ffunction-sections -Wno-deprecated-declarations) # libstdc++ 12 trips this in stable_sort.
  # -B is where GCC finds lld.
  target_link_options(${name} PRIVATE -fuse-ld=lld "-B${LLVM_TOOLS_BINARY_DIR}" LINKER:-z,defs)
  if(name STREQUAL readkv-dialect)
    target_precompile_headers(${name} PRIVATE Precompiled.h)
  else()
    target_precompile_headers(${name} REUSE_FROM readkv-dialect)
  endif()
endfunction()

readkv_add_mlir_library(readkv-dialect STATIC Dialect)
target_compile_features(readkv-dialect INTERFACE cxx_std_17)
target_link_libraries(readkv-dialect INTERFACE $<INSTALL_INTERFACE:MLIR> $<INSTALL_INTERFACE:LLVM>)

readkv_add_mlir_library(readkv-transforms STATIC Transforms)
target_link_libraries(readkv-transforms PUBLIC readkv-dialect)

readkv_add_mlir_library(readkv-plugin MODULE Plugin)
target_link_libraries(readkv-plugin PRIVATE readkv-transforms MLIR LLVM)
target_compile_definitions(readkv-plugin PRIVATE READKV_VERSION="${PROJECT_VERSION}")
set_target_properties(readkv-plugin PROPERTIES PREFIX ""
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "${LLVM_LIBRARY_DIR}")

foreach(name Dialect Transforms Plugin)
  string(TOLOWER readkv-${name} target)
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name} OUTPUT_NAME ReadKV${name})
endforeach()

readkv_add_mlir_library(readkv-compiler SHARED Compiler)
target_link_libraries(readkv-compiler PRIVATE readkv-transforms readkv-dialect readkv-build-id
  MLIRArithToLLVM MLIRArithTransforms MLIRBuiltinToLLVMIRTranslation MLIRControlFlowToLLVM
  MLIRFuncToLLVM MLIRLLVMToLLVMIRTranslation MLIRMathToLLVM MLIRMathTransforms MLIRMemRefToLLVM
  MLIRNVVMToLLVMIRTranslation MLIROptLib MLIRReconcileUnrealizedCasts MLIRSCFToControlFlow
  MLIRTransforms MLIRUBToLLVM MLIRVectorToLLVM ${READKV_LLVM_ARCHIVES})
readkv_export_only(readkv-compiler readkv_compiler_*)
readkv_embed_libstdcxx(readkv-compiler)

# Never built: it gives ./dev lint one unit for each directory, since clang-tidy takes nine seconds
# to index MLIR's headers in each unit. So a directory's files must not define a name twice.
readkv_add_mlir_library(readkv-lint OBJECT .)
target_compile_definitions(readkv-lint PRIVATE READKV_VERSION="${PROJECT_VERSION}")
set_target_properties(readkv-lint PROPERTIES EXCLUDE_FROM_ALL ON UNITY_BUILD ON
  UNITY_BUILD_MODE GROUP
  UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
get_target_property(sources readkv-lint SOURCES)
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH directory)
  cmake_path(GET directory FILENAME group)
  set_source_files_properties("${source}" PROPERTIES UNITY_GROUP "${group}")
endforeach()
