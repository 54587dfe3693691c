add_executable(readkv-opt readkv-opt.cpp)
target_link_libraries(readkv-opt PRIVATE readkv-compiler)
readkv_embed_libstdcxx(readkv-opt)
# The build tree and the wheel keep the library in ../lib, and an installation may choose another.
file(RELATIVE_PATH libraries "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set_target_properties(readkv-opt PROPERTIES
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/../lib;$ORIGIN/${libraries}")
