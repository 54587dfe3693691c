# Makes libraries redistributable, and loadable beside other copies of LLVM and libstdc++.

# Makes `target` export only the symbols that match `pattern`.
function(readkv_export_only target pattern)
  set(script "${CMAKE_CURRENT_BINARY_DIR}/${target}.map")
  file(CONFIGURE OUTPUT "${script}" CONTENT "{ global: ${pattern}; local: *; };\n")
  target_link_options(${target} PRIVATE "LINKER:--version-script=${script}")
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS "${script}")
endfunction()

# libgcc stays shared, since an exception cannot propagate from one copy of the unwinder to another.
function(readkv_embed_libstdcxx target)
  target_link_options(${target} PRIVATE -static-libstdc++ LINKER:--gc-sections,--as-needed)
endfunction()

# Installs the licenses of the statically linked dependencies, from their Debian packages.
function(readkv_install_licenses destination)
  set(packages llvm-22-dev libmlir-22-dev libstdc++-12-dev libzstd-dev zlib1g-dev libeigen3-dev
    libfmt-dev libxxhash-dev nlohmann-json3-dev)
  set(names LLVM MLIR libstdc++ zstd zlib Eigen fmt xxHash nlohmann-json)
  list(TRANSFORM packages REPLACE ".+" "/usr/share/doc/\\0/copyright" OUTPUT_VARIABLE files)
  # Debian's files refer to these for the full texts.
  foreach(text Apache-2.0 BSD CC0-1.0 GPL-3 MPL-2.0)
    list(APPEND files "/usr/share/common-licenses/${text}")
    list(APPEND names "common-licenses/${text}")
  endforeach()
  foreach(file name IN ZIP_LISTS files names)
    if(EXISTS "${file}")
      file(REAL_PATH "${file}" file)
      install(FILES "${file}" DESTINATION "${destination}" RENAME "${name}.txt" ${ARGN})
    else()
      message(WARNING "${file} is missing. Add ${name}'s license before you distribute this build.")
    endif()
  endforeach()
endfunction()
