cmake_minimum_required(VERSION 3.20)
project(ReadKVMLIRExample LANGUAGES C CXX) # LLVM's package needs C.

find_package(ReadKV 0.2 REQUIRED COMPONENTS MLIR)

add_executable(lower lower.cpp)
target_link_libraries(lower PRIVATE ReadKV::Transforms)
