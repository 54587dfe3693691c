# libreadkv.so, the C API. It opens the compiler and the CUDA driver when they are needed.
set(READKV_SANITIZE "" CACHE STRING
  "Sanitizers for the runtime and its tests, such as address,undefined or thread")

# Defines the library `name` and `name`-scheduler. Their dependents inherit the sanitizers.
function(readkv_add_runtime name sanitizers)
  find_package(Eigen3 3.4 REQUIRED NO_MODULE)
  find_package(fmt 9 REQUIRED)
  find_package(nlohmann_json 3.11 REQUIRED)
  find_package(Threads REQUIRED)
  find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
  set(root "${CMAKE_CURRENT_FUNCTION_LIST_DIR}")

  # A separate library, so that tests can run it with mock phases.
  add_library(${name}-scheduler OBJECT
    "${root}/host/HostJob.cpp" "${root}/host/ThreadPool.cpp" "${root}/support/Process.cpp")
  target_include_directories(${name}-scheduler PUBLIC "${root}" "${PROJECT_SOURCE_DIR}/include")
  target_link_libraries(${name}-scheduler PUBLIC
    fmt::fmt-header-only nlohmann_json::nlohmann_json Threads::Threads)

  set(sources
    api/ArchiveApi.cpp
    api/Boundary.cpp
    api/DeviceApi.cpp
    api/InfoApi.cpp
    api/KernelApi.cpp
    api/ManagedCacheApi.cpp
    api/PlanApi.cpp
    api/ProfileApi.cpp
    cache/AutoProfile.cpp
    cache/BlockTensors.cpp
    cache/CacheSection.cpp
    cache/DeviceResources.cpp
    cache/HostArray.cpp
    cache/HostTokens.cpp
    cache/ManagedCache.cpp
    cache/PageMap.cpp
    cache/PageStore.cpp
    cache/PlanCache.cpp
    cache/ProfileTracker.cpp
    cache/SequenceRun.cpp
    cuda/Context.cpp
    cuda/CudaDevice.cpp
    cuda/CudaProgram.cpp
    cuda/Driver.cpp
    file/Archive.cpp
    file/Json.cpp
    file/Safetensors.cpp
    host/Cpu.cpp
    host/HostDevice.cpp
    kernel/Arguments.cpp
    kernel/DeviceBuffer.cpp
    kernel/Kernel.cpp
    kernel/LaunchChunks.cpp
    kernel/LaunchData.cpp
    kernel/WorkspacePool.cpp
    plan/Append.cpp
    plan/Attend.cpp
    plan/Blocks.cpp
    plan/Code.cpp
    plan/Dequantize.cpp
    plan/Geometry.cpp
    plan/HostSequence.cpp
    plan/Merge.cpp
    plan/Plan.cpp
    plan/Profile.cpp
    plan/StandardKernel.cpp
    profile/Checksum.cpp
    profile/ProfileArrays.cpp
    profile/ProfileFile.cpp
    profile/Rates.cpp
    profile/ReadPolicy.cpp
    profile/Rotation.cpp
    profile/Whitening.cpp
    store/Compiler.cpp
    store/DiskCache.cpp
    store/KernelDirectory.cpp
    store/KernelStore.cpp
    support/Files.cpp)
  list(TRANSFORM sources PREPEND "${root}/")
  add_library(${name} SHARED ${sources})
  target_include_directories(${name} PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
  target_include_directories(${name} SYSTEM PRIVATE "${XXHASH_INCLUDE_DIR}" ${LLVM_INCLUDE_DIRS})
  target_compile_definitions(${name} PRIVATE
    READKV_VERSION="${PROJECT_VERSION}" EIGEN_MPL2_ONLY XXH_INLINE_ALL
    READKV_PROJECT_MAJOR=${PROJECT_VERSION_MAJOR} READKV_PROJECT_MINOR=${PROJECT_VERSION_MINOR}
    READKV_PROJECT_PATCH=${PROJECT_VERSION_PATCH})
  target_precompile_headers(${name} PRIVATE <filesystem> <fmt/format.h> <nlohmann/json.hpp>)
  target_link_libraries(${name} PRIVATE
    readkv-build-id ${name}-scheduler Eigen3::Eigen ${CMAKE_DL_LIBS})
  # Only SHA-256 is taken from this archive, so none of its dependencies are linked.
  target_link_libraries(${name} PRIVATE "$<TARGET_FILE:LLVMSupport>")

  # nodelete: the threads of a device that is still open run this library's code.
  target_link_options(${name} PRIVATE LINKER:-z,nodelete)
  # SOVERSION changes only when programs that were built earlier would break.
  set_target_properties(${name} PROPERTIES OUTPUT_NAME readkv SOVERSION 0)
  readkv_export_only(${name} readkv_*)

  if(sanitizers)
    foreach(target ${name} ${name}-scheduler)
      target_compile_options(${target} PRIVATE -O1
        PUBLIC -fsanitize=${sanitizers} -fno-sanitize-recover=all -g1)
      target_link_options(${target} PUBLIC -fsanitize=${sanitizers})
    endforeach()
  else()
    readkv_embed_libstdcxx(${name})
  endif()
endfunction()

readkv_add_runtime(readkv "${READKV_SANITIZE}")
