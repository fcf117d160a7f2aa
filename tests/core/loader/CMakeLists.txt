# Kept apart from the real plugins, so that only a test which names one loads it.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_library(probe MODULE probe.c)
target_link_libraries(probe PRIVATE Backplane::sdk)

# The same plugin, needing a library that is not where it looks.
add_library(vendor SHARED vendor.c)
add_library(stranded MODULE probe.c)
target_link_libraries(stranded PRIVATE Backplane::sdk vendor)
target_link_options(stranded PRIVATE LINKER:--no-as-needed)
set_target_properties(stranded PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/libs")

add_library(plain MODULE vendor.c)

backplane_test(loader INTERNAL loader_test.cpp)
add_dependencies(test_loader probe stranded plain backplane_reference)
target_compile_definitions(test_loader PRIVATE
  PROBE="$<TARGET_FILE:probe>" STRANDED="$<TARGET_FILE:stranded>" PLAIN="$<TARGET_FILE:plain>"
  REFERENCE="$<TARGET_FILE:backplane_reference>")
