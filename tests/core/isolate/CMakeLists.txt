# Its file's name is not the plugin's, and it is built against release 1's header.
add_library(unruly_plugin MODULE unruly.c)
target_include_directories(unruly_plugin PRIVATE ${PROJECT_SOURCE_DIR}/tests/compat/v1)
set_target_properties(unruly_plugin PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

backplane_test(shared_memory INTERNAL shared_memory_test.cpp)
