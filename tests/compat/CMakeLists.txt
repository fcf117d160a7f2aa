# v1/ holds the headers as version 1 froze them. Never edit them, or what is built from them here.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(compat_layout OBJECT layout.c)
target_link_libraries(compat_layout PRIVATE Backplane::backplane Backplane::sdk)
set_target_properties(compat_layout PROPERTIES C_STANDARD 11)

add_library(compat_plugin MODULE plugin_v1.c)
target_include_directories(compat_plugin PRIVATE v1)
add_test(NAME compat_plugin COMMAND backplane_cli check $<TARGET_FILE:compat_plugin>)

add_library(old_rows MODULE old_rows.c)
target_include_directories(old_rows PRIVATE v1)

add_executable(compat_application application_v1.c)
target_include_directories(compat_application PRIVATE v1)
target_link_libraries(compat_application PRIVATE $<LINK_ONLY:Backplane::backplane>)
add_test(NAME compat_application COMMAND compat_application $<TARGET_FILE:compat_plugin>
  ${PROJECT_SOURCE_DIR}/samples/digits/digits.onnx)
