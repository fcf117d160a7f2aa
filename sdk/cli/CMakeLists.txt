find_package(CLI11 2.6 REQUIRED)

# The templates are compiled in, so that `backplane new` works wherever the program is moved.
set(template_files "")
foreach(kind kernels device compiler)
  foreach(name CMakeLists.txt README.md plugin.cpp pyproject.toml)
    set(path ${PROJECT_SOURCE_DIR}/sdk/template/${kind}/${name})
    if(NOT EXISTS ${path})
      set(path ${PROJECT_SOURCE_DIR}/sdk/template/${name})
    endif()
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
    file(READ ${path} text)
    string(APPEND template_files "{\"${kind}\", \"${name}\", R\"file(${text})file\"},\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT template_files.inc CONTENT "@template_files@" @ONLY)

add_executable(backplane_cli
  bench.cpp check.cpp check_report.cpp compare.cpp compile.cpp info.cpp inputs.cpp inspect.cpp
  main.cpp new.cpp output.cpp progress.cpp run.cpp settings.cpp)
add_executable(Backplane::cli ALIAS backplane_cli)
target_include_directories(backplane_cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(backplane_cli PRIVATE backplane_conformance CLI11::CLI11)
# Nothing here is hot, and optimising it would take longer than all of its runs.
target_compile_options(backplane_cli PRIVATE -O0)
# But for the calls that are timed.
set_source_files_properties(bench.cpp PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
precompile_headers(backplane_cli)
set_target_properties(backplane_cli PROPERTIES OUTPUT_NAME backplane INSTALL_RPATH $ORIGIN/../lib)
