cmake_minimum_required(VERSION 3.20)
project(ReadKVCudaExample LANGUAGES CXX)

find_package(ReadKV 0.2 REQUIRED)
find_package(CUDAToolkit REQUIRED)

add_executable(graph graph.cpp)
target_compile_features(graph PRIVATE cxx_std_17)
target_link_libraries(graph PRIVATE ReadKV::readkv CUDA::cuda_driver)
