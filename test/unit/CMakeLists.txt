# The dialect library needs MLIR, so the tables are compiled again here.
find_package(GTest REQUIRED CONFIG)

add_executable(readkv-unit-tests
  CodeTablesTest.cpp "${PROJECT_SOURCE_DIR}/lib/Dialect/CodeTables.cpp")
target_include_directories(readkv-unit-tests PRIVATE "${PROJECT_SOURCE_DIR}/include")
target_compile_options(readkv-unit-tests PRIVATE -O0)
target_link_libraries(readkv-unit-tests PRIVATE GTest::gtest_main)
