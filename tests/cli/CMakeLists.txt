set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
backplane_add_plugin(faulty faulty.cpp faulty_fusions.cpp)
target_compile_options(faulty PRIVATE -O1)

# Lets the linters see the templates. test_sdk.py builds them as an author does.
file(GLOB templates CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/sdk/template/*/plugin.cpp)
add_library(template_plugins OBJECT EXCLUDE_FROM_ALL ${templates})
target_link_libraries(template_plugins PRIVATE Backplane::sdk)
