# Only the simulator is built by default. check-readkv builds the rest, and runs all but pytest.
add_subdirectory(ptxsim EXCLUDE_FROM_ALL)
set_target_properties(readkv-ptxsim PROPERTIES EXCLUDE_FROM_ALL OFF)
add_subdirectory(runtime EXCLUDE_FROM_ALL)
add_subdirectory(unit EXCLUDE_FROM_ALL)

find_program(READKV_LIT NAMES lit-22 lit HINTS "${LLVM_TOOLS_BINARY_DIR}")
if(READKV_PYTHON)
  get_directory_property(lit_python DIRECTORY ../python DEFINITION Python_EXECUTABLE)
endif()
configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

# lit fails by itself if it finds no test.
add_custom_target(check-readkv-lit
  COMMAND "${READKV_LIT}" --succinct --verbose "${CMAKE_CURRENT_BINARY_DIR}"
  USES_TERMINAL VERBATIM)
add_dependencies(check-readkv-lit readkv readkv-opt readkv-ptxsim)
if(READKV_PYTHON)
  add_dependencies(check-readkv-lit readkv-python)
endif()

add_custom_target(check-readkv-reference
  COMMAND diff -ru "${PROJECT_SOURCE_DIR}/docs/reference"
          "${PROJECT_BINARY_DIR}/include/readkv/reference"
  COMMENT "Checking that docs/reference is current (the target readkv-docs updates it)"
  VERBATIM)
add_dependencies(check-readkv-reference readkv-reference)

add_custom_target(check-readkv)
add_dependencies(check-readkv check-readkv-lit check-readkv-reference)

# These do not take the terminal, so that Ninja runs them side by side.
foreach(suite unit ptxsim runtime)
  set(program "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/readkv-${suite}-tests")
  add_custom_target(check-readkv-${suite}
    # GoogleTest passes when it selects nothing. Its list indents the name of each test.
    COMMAND sh -c [["$0" --gtest_list_tests | grep -q '^  ' || ! echo "$0 selects no test"]]
            "${program}"
    COMMAND "${program}" --gtest_brief=1
    VERBATIM)
  add_dependencies(check-readkv-${suite} readkv-${suite}-tests)
  add_dependencies(check-readkv check-readkv-${suite})
endforeach()

# test/package builds the examples against an installation. This only tells clang-tidy their flags.
add_library(readkv-examples OBJECT EXCLUDE_FROM_ALL
  ../examples/c/serve.c ../examples/cuda/graph.cpp ../examples/mlir/lower.cpp)
target_link_libraries(readkv-examples PRIVATE readkv)
target_include_directories(readkv-examples SYSTEM PRIVATE
  ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS} "${PROJECT_BINARY_DIR}/include")
if(READKV_CUDA_INCLUDE)
  target_include_directories(readkv-examples SYSTEM PRIVATE "${READKV_CUDA_INCLUDE}")
endif()
