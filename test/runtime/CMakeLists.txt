# Tests of the C API, on the CPU and on the PTX simulator.
find_package(GTest REQUIRED CONFIG)

add_library(readkv-other-compiler MODULE OtherCompiler.cpp)
target_include_directories(readkv-other-compiler PRIVATE "${PROJECT_SOURCE_DIR}/include")
set_target_properties(readkv-other-compiler PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

# Defines `runtime`-runtime-tests, and the examples that they run.
function(readkv_add_runtime_tests runtime)
  foreach(name attend quickstart)
    set(example ${runtime}-example-${name})
    add_executable(${example} "${PROJECT_SOURCE_DIR}/examples/c/${name}.c")
    target_link_libraries(${example} PRIVATE ${runtime} m)
    target_compile_options(${example} PRIVATE -pedantic-errors)
    # A sanitized library needs the C++ part of the sanitizer's runtime.
    set_target_properties(${example} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF LINKER_LANGUAGE CXX)
  endforeach()

  set(tests ${runtime}-runtime-tests)
  add_executable(${tests}
    "${PROJECT_SOURCE_DIR}/runtime/cache/PageMap.cpp"
    AheadOfTimeTest.cpp
    BadInputTest.cpp
    CacheFileTest.cpp
    CompatibilityTest.cpp
    CudaTest.cpp
    DeviceTest.cpp
    HardCaseTest.cpp
    HostTest.cpp
    KernelCacheTest.cpp
    Layer.cpp
    LibraryTest.cpp
    ManagedCacheTest.cpp
    OptionsTest.cpp
    PageMapTest.cpp
    PlanTest.cpp
    ProfileTest.cpp
    SchedulerTest.cpp
    Support.cpp)
  target_compile_definitions(${tests} PRIVATE
    READKV_EXAMPLE_PATH="$<TARGET_FILE:${runtime}-example-attend>"
    READKV_FIXTURE_DIRECTORY="${PROJECT_SOURCE_DIR}/test/python"
    READKV_OTHER_COMPILER_PATH="$<TARGET_FILE:readkv-other-compiler>"
    READKV_QUICKSTART_PATH="$<TARGET_FILE:${runtime}-example-quickstart>"
    READKV_RUNTIME_PATH="$<TARGET_FILE:${runtime}>"
    READKV_SIMULATOR_PATH="$<TARGET_FILE:readkv-ptxsim>")
  # Optimizing the tests would take longer than running them.
  target_compile_options(${tests} PRIVATE -O0)
  target_precompile_headers(${tests} PRIVATE <filesystem> <gmock/gmock.h> <nlohmann/json.hpp>)
  target_link_libraries(${tests} PRIVATE
    ${runtime} readkv-ptxsim ${runtime}-scheduler GTest::gmock)
  add_dependencies(${tests} readkv-compiler readkv-other-compiler
    ${runtime}-example-attend ${runtime}-example-quickstart)
endfunction()

readkv_add_runtime_tests(readkv)

# Defines check-`runtime`, which runs the tests that `filter` selects on a sanitized copy of the
# runtime. The compiler and the simulator are those of the ordinary build.
function(readkv_add_sanitized_check runtime sanitizers filter)
  readkv_add_runtime(${runtime} ${sanitizers})
  readkv_add_runtime_tests(${runtime})
  set(directory "${CMAKE_CURRENT_BINARY_DIR}/${runtime}")
  set_target_properties(${runtime} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${directory}")
  # One translation unit each instantiates the templates once.
  set_target_properties(${runtime} ${runtime}-runtime-tests PROPERTIES
    UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 DISABLE_PRECOMPILE_HEADERS ON)
  set_target_properties(${runtime} ${runtime}-scheduler ${runtime}-runtime-tests
    ${runtime}-example-attend ${runtime}-example-quickstart PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  # The simulator's directory holds the ordinary runtime, so this one's must be searched first.
  add_custom_target(check-${runtime}
    COMMAND "${CMAKE_COMMAND}" -E create_symlink
            "$<TARGET_FILE:readkv-compiler>" "${directory}/libreadkv-compiler.so"
    COMMAND "${CMAKE_COMMAND}" -E env "LD_LIBRARY_PATH=${directory}"
            "${CMAKE_COMMAND}" "-DTESTS=$<TARGET_FILE:${runtime}-runtime-tests>" "-DFILTER=${filter}"
            -P "${CMAKE_CURRENT_SOURCE_DIR}/CheckFilter.cmake"
    COMMAND "${CMAKE_COMMAND}" -E env "LD_LIBRARY_PATH=${directory}"
            "$<TARGET_FILE:${runtime}-runtime-tests>" --gtest_brief=1 "--gtest_filter=${filter}"
    VERBATIM)
  add_dependencies(check-${runtime} ${runtime}-runtime-tests)
endfunction()

# The filters exclude tests that spend their time in the compiler, or use only one thread.
readkv_add_sanitized_check(readkv-asan address,undefined
  "-*EachChip*:*SharedMemory:*GridLimit:*KernelsFromDirectory*:*RunsFromDirectory*:*Restricted*/cuda")
readkv_add_sanitized_check(readkv-tsan thread
  "Scheduler.*:Host.*:Device.*:Cuda.AnyThread*:HardCase.Fork:HardCase.WrongGpu:Options.Pooled*/cpu:\
ManagedCacheThreads.*")
