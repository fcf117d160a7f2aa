include(kernels.cmake)

backplane_plugin(reference plugin.cpp)
target_link_libraries(backplane_reference PRIVATE backplane_reference_kernels)
