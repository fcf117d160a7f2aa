if(BACKPLANE_CATCH2_2)
  include(support/Catch2Headers.cmake)
else()
  find_package(Catch2 3 REQUIRED)
endif()

# backplane_test(NAME [INTERNAL] SOURCE...) makes the Catch2 program test_NAME. It uses the public
# API and the built plugins, or with INTERNAL, the core's own headers.
function(backplane_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg INTERNAL "" "")
  add_executable(test_${name} ${arg_UNPARSED_ARGUMENTS})
  target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(test_${name} PRIVATE Catch2::Catch2WithMain Threads::Threads)
  # Tests take longer to optimise than to run.
  target_compile_options(test_${name} PRIVATE -O0)
  # A prebuilt Catch2 may need the newer libstdc++ that lies beside it.
  target_link_options(test_${name} PRIVATE LINKER:--allow-shlib-undefined)
  if(arg_INTERNAL)
    target_link_libraries(test_${name} PRIVATE backplane_internals)
  else()
    target_link_libraries(test_${name} PRIVATE Backplane::backplane)
  endif()
  if(CMAKE_CROSSCOMPILING)
    # qemu cannot start a thread in the fork of a process that has threads.
    set(filter "~[forks]")
  endif()
  add_test(NAME ${name} COMMAND test_${name} ${filter})
endfunction()

file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt core/*/CMakeLists.txt plugins/*/CMakeLists.txt)
foreach(list IN LISTS lists)
  cmake_path(GET list PARENT_PATH folder)
  cmake_path(GET folder FILENAME name)
  if(NOT folder MATCHES "/tests/plugins/[^/]+$" OR name IN_LIST BACKPLANE_PLUGINS)
    add_subdirectory(${folder})
  endif()
endforeach()
