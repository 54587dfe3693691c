# Defines the target readkv-build-id, which provides "readkv/BuildId.h". READKV_BUILD_ID there is a
# hash of everything that determines the generated code, and keys the kernel cache.
if(CMAKE_SCRIPT_MODE_FILE)
  set(hashes "${SALT}")
  foreach(source IN LISTS SOURCES)
    file(SHA256 "${source}" hash)
    string(APPEND hashes "${hash}")
  endforeach()
  string(SHA256 id "${hashes}")
  string(SUBSTRING "${id}" 0 16 id)
  file(WRITE "${OUTPUT}" "#define READKV_BUILD_ID \"${id}\"\n")
  return()
endif()

file(GLOB_RECURSE compiler_sources CONFIGURE_DEPENDS
  "${PROJECT_SOURCE_DIR}/lib/*" "${PROJECT_SOURCE_DIR}/include/readkv/*")
set(build_id_header "${PROJECT_BINARY_DIR}/include/readkv/BuildId.h")
add_custom_command(OUTPUT "${build_id_header}"
  COMMAND "${CMAKE_COMMAND}" "-DSOURCES=${compiler_sources}" "-DSALT=${LLVM_PACKAGE_VERSION}"
          "-DOUTPUT=${build_id_header}" -P "${CMAKE_CURRENT_LIST_FILE}"
  DEPENDS ${compiler_sources} VERBATIM)
add_library(readkv-build-id INTERFACE "${build_id_header}")
target_include_directories(readkv-build-id INTERFACE "${PROJECT_BINARY_DIR}/include")
