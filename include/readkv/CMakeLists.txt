# Runs mlir-tblgen on `source`, and appends `output` to the list named `list`.
function(readkv_tablegen list source output)
  file(GLOB_RECURSE definitions CONFIGURE_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/*.td")
  set(output "${CMAKE_CURRENT_BINARY_DIR}/${output}")
  get_filename_component(directory "${output}" DIRECTORY)
  file(MAKE_DIRECTORY "${directory}")
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(OUTPUT "${output}"
    COMMAND mlir-tblgen ${ARGN} --write-if-changed ${includes} "-I${PROJECT_SOURCE_DIR}/include"
            "${CMAKE_CURRENT_SOURCE_DIR}/${source}" -o "${output}"
    DEPENDS ${definitions} VERBATIM)
  set(${list} ${${list}} "${output}" PARENT_SCOPE)
endfunction()

set(names Dialect Enums Attributes Types Ops)
set(generators dialect enum attrdef typedef op)
foreach(name generator IN ZIP_LISTS names generators)
  readkv_tablegen(headers Dialect/ReadKV.td Dialect/${name}.h.inc -gen-${generator}-decls)
  readkv_tablegen(headers Dialect/ReadKV.td Dialect/${name}.cpp.inc -gen-${generator}-defs)
endforeach()
readkv_tablegen(headers Transforms/Passes.td Transforms/Passes.h.inc -gen-pass-decls -name ReadKV)
add_custom_target(readkv-headers DEPENDS ${headers})

readkv_tablegen(pages Dialect/ReadKV.td reference/dialect.md -gen-dialect-doc -dialect readkv)
readkv_tablegen(pages Transforms/Passes.td reference/passes.md -gen-pass-doc)
add_custom_target(readkv-reference DEPENDS ${pages})
add_custom_target(readkv-docs
  COMMAND "${CMAKE_COMMAND}" -E copy_directory "${CMAKE_CURRENT_BINARY_DIR}/reference"
          "${PROJECT_SOURCE_DIR}/docs/reference")
add_dependencies(readkv-docs readkv-reference)
