# Reports all missing build packages in one message, and selects the compiler.
# Sets READKV_LLVM_PREFIX to the root of LLVM 22.
find_program(READKV_LLVM_CONFIG llvm-config-22)
if(READKV_LLVM_CONFIG)
  execute_process(COMMAND "${READKV_LLVM_CONFIG}" --prefix
    OUTPUT_VARIABLE READKV_LLVM_PREFIX OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()

# Sets `found` in the caller to whether `name`, a file of type `kind`, is installed.
function(readkv_find_requirement kind name)
  if(kind STREQUAL program)
    find_program(file "${name}" NO_CACHE)
  elseif(kind STREQUAL header)
    find_file(file "${name}" NO_CACHE)
  elseif(kind STREQUAL llvm AND READKV_LLVM_CONFIG)
    set(file "${READKV_LLVM_PREFIX}/${name}")
  elseif(kind STREQUAL python)
    find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
    execute_process(
      COMMAND "${Python_EXECUTABLE}" -c "import sysconfig; print(sysconfig.get_path('include'))"
      OUTPUT_VARIABLE include_directory OUTPUT_STRIP_TRAILING_WHITESPACE)
    set(file "${include_directory}/${name}")
  endif()
  if(EXISTS "${file}")
    set(found TRUE PARENT_SCOPE)
  else()
    set(found FALSE PARENT_SCOPE)
  endif()
endfunction()

block()
  set(needs_all ON)
  set(needs_python ${READKV_PYTHON})
  set(needs_tests ${READKV_TESTS})
  set(needs_bench ${READKV_BENCH})
  if(NOT DEFINED CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
    set(needs_clang ON)
  endif()

  file(STRINGS "${CMAKE_CURRENT_LIST_DIR}/packages.txt" lines REGEX "^[^#]")
  foreach(line IN LISTS lines)
    separate_arguments(fields UNIX_COMMAND "${line}")
    list(POP_FRONT fields package component)
    if(needs_${component})
      readkv_find_requirement(${fields})
      if(NOT found)
        string(APPEND missing " ${package}")
      endif()
    endif()
  endforeach()
  if(missing)
    message(FATAL_ERROR "ReadKV needs build packages that are missing. On Debian 12:\n"
      "  sudo apt-get install${missing}\n")
  endif()

  # Clang shares one precompiled header across the compiler, which builds it several times faster.
  if(needs_clang)
    find_program(CMAKE_C_COMPILER clang-22 REQUIRED)
    find_program(CMAKE_CXX_COMPILER clang++-22 REQUIRED)
  endif()
endblock()
