# A standalone project: the ggml backend plugin and its calibration command. See docs/llamacpp.md.
cmake_minimum_required(VERSION 3.20)
project(ReadKVLlamaCpp LANGUAGES CXX)

set(LLAMA_SOURCE_DIR "" CACHE PATH "llama.cpp's source tree")
set(LLAMA_BUILD_DIR "${LLAMA_SOURCE_DIR}/build" CACHE PATH "Its build, with shared libraries")
if(NOT EXISTS "${LLAMA_SOURCE_DIR}/ggml/src/ggml-backend-impl.h")
  message(FATAL_ERROR
    "LLAMA_SOURCE_DIR: expected llama.cpp's source tree, got '${LLAMA_SOURCE_DIR}'")
endif()
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall)

find_package(OpenMP REQUIRED)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
foreach(kind cflags libs)
  execute_process(COMMAND "${Python_EXECUTABLE}" -m readkv info --${kind}
    OUTPUT_VARIABLE flags OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(readkv_${kind} UNIX_COMMAND "${flags}")
endforeach()
foreach(name ggml ggml-base llama)
  find_library(${name}_library ${name} PATHS "${LLAMA_BUILD_DIR}/bin" NO_DEFAULT_PATH REQUIRED)
endforeach()

add_library(graph-inspection STATIC src/GraphInspection.cpp)
target_include_directories(graph-inspection SYSTEM PUBLIC "${LLAMA_SOURCE_DIR}/include"
  "${LLAMA_SOURCE_DIR}/ggml/include" "${LLAMA_SOURCE_DIR}/ggml/src" "${LLAMA_SOURCE_DIR}/vendor")
target_link_libraries(graph-inspection PUBLIC "${ggml_library}" "${ggml-base_library}")

add_library(ggml-readkv MODULE src/Attention.cpp src/Backend.cpp src/Buffers.cpp src/Device.cpp
  src/Layer.cpp src/PageSelection.cpp src/Runtime.cpp src/StateRows.cpp)
target_compile_options(ggml-readkv PRIVATE ${readkv_cflags})
target_link_libraries(ggml-readkv PRIVATE graph-inspection OpenMP::OpenMP_CXX ${readkv_libs})
# ggml unloads its backends at exit, while OpenMP's threads may still be in this code.
target_link_options(ggml-readkv PRIVATE LINKER:-z,nodelete LINKER:--no-undefined)

add_executable(readkv-gguf-record src/Record.cpp)
target_link_libraries(readkv-gguf-record PRIVATE graph-inspection "${llama_library}")

file(READ calibrate.py script)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS calibrate.py)
file(GENERATE OUTPUT readkv-gguf-calibrate CONTENT "#!${Python_EXECUTABLE}\n${script}"
  FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ
    WORLD_EXECUTE)
