cmake_minimum_required(VERSION 3.20)
project(ReadKVCExamples LANGUAGES C)

find_package(ReadKV 0.2 REQUIRED)

foreach(example attend quickstart serve)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE ReadKV::readkv m)
  set_target_properties(${example} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
endforeach()
