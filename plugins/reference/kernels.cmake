# The plain kernels, which `reference` and `sim` both link.
include_guard(GLOBAL)

file(GLOB families CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/ops/*.cpp)
set(sources elements.cpp kernels.cpp minifloat.cpp product.cpp task.cpp view.cpp window.cpp)
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_LIST_DIR}/)

add_library(backplane_reference_kernels OBJECT ${sources} ${families})
target_include_directories(backplane_reference_kernels PUBLIC ${CMAKE_CURRENT_LIST_DIR}/..)
target_link_libraries(backplane_reference_kernels PUBLIC Backplane::sdk)
# Fused multiply-adds would make the answers depend on the machine.
target_compile_options(backplane_reference_kernels PRIVATE -ffp-contract=off)
precompile_headers(backplane_reference_kernels backplane/plugin.hpp)

# The entry point under another name, for a plugin that links this one in.
add_library(backplane_reference_embedded OBJECT EXCLUDE_FROM_ALL ${CMAKE_CURRENT_LIST_DIR}/plugin.cpp)
target_compile_definitions(backplane_reference_embedded PRIVATE bp_plugin_create=bp_reference_create)
target_link_libraries(backplane_reference_embedded PRIVATE backplane_reference_kernels)
