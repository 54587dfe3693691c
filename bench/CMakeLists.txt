# Google Benchmark over the C API. `ninja readkv-bench` builds it.
find_package(benchmark 1.7 REQUIRED CONFIG)

add_executable(readkv-bench CApiBenchmark.cpp ColdCacheLayer.cpp)
target_link_libraries(readkv-bench PRIVATE readkv benchmark::benchmark)
