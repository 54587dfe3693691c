# Finds LLVM and MLIR 22, and sets READKV_LLVM_ARCHIVES to the static libraries to link.
set(ZLIB_USE_STATIC_LIBS ON)
find_package(LLVM REQUIRED CONFIG HINTS "${READKV_LLVM_PREFIX}/lib/cmake/llvm")
find_package(MLIR REQUIRED CONFIG HINTS "${READKV_LLVM_PREFIX}/lib/cmake/mlir")

llvm_map_components_to_libnames(READKV_LLVM_ARCHIVES
  nvptxcodegen nvptxdesc nvptxinfo x86codegen aarch64codegen orcjit passes frontendopenmp)

# Debian's archives depend on shared libraries, which a wheel cannot rely on. Z3 is unused.
foreach(library IN LISTS MLIR_EXPORTED_TARGETS ITEMS LLVMSupport)
  get_target_property(dependencies ${library} INTERFACE_LINK_LIBRARIES)
  if(dependencies)
    list(REMOVE_ITEM dependencies LLVM "$<LINK_ONLY:LLVM>")
    list(FILTER dependencies EXCLUDE REGEX "libz3")
    list(TRANSFORM dependencies REPLACE zstd::libzstd_shared zstd::libzstd_static)
    set_target_properties(${library} PROPERTIES INTERFACE_LINK_LIBRARIES "${dependencies}")
  endif()
endforeach()
