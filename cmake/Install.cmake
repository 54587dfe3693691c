# Installs the C API, readkv-opt, and the libraries for MLIR projects.
# The installation is relocatable, because it uses only relative paths.
include(CMakePackageConfigHelpers)
set(package_directory "${CMAKE_INSTALL_LIBDIR}/cmake/ReadKV")

install(TARGETS readkv readkv-opt EXPORT ReadKVTargets
  INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(TARGETS readkv-compiler)
install(FILES include/readkv/readkv.h DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/readkv")
readkv_install_licenses("${CMAKE_INSTALL_DOCDIR}/licenses")

install(TARGETS readkv-dialect readkv-transforms readkv-plugin EXPORT ReadKVMLIRTargets
  LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}"
  INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
foreach(root "${PROJECT_SOURCE_DIR}" "${PROJECT_BINARY_DIR}")
  install(DIRECTORY "${root}/include/readkv/Dialect" "${root}/include/readkv/Transforms"
    DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/readkv" PATTERN "*.cpp.inc" EXCLUDE)
endforeach()

foreach(targets ReadKVTargets ReadKVMLIRTargets)
  install(EXPORT ${targets} NAMESPACE ReadKV:: DESTINATION "${package_directory}")
endforeach()
configure_file(cmake/ReadKVConfig.cmake.in package/ReadKVConfig.cmake @ONLY)
write_basic_package_version_file(package/ReadKVConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${PROJECT_BINARY_DIR}/package/ReadKVConfig.cmake"
  "${PROJECT_BINARY_DIR}/package/ReadKVConfigVersion.cmake" DESTINATION "${package_directory}")

foreach(directory LIBDIR INCLUDEDIR)
  file(RELATIVE_PATH pkgconfig_to_${directory}
    "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_${directory}}")
endforeach()
configure_file(cmake/readkv.pc.in package/readkv.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/package/readkv.pc"
  DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
