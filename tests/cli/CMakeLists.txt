set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
backplane_add_plugin(faulty faulty.cpp)
target_compile_options(faulty PRIVATE -O0)

# Lets the linters see the template. test_sdk.py builds it as an author does.
add_library(template_plugin OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/sdk/template/plugin.cpp)
target_link_libraries(template_plugin PRIVATE Backplane::sdk)
