include(../reference/kernels.cmake)

backplane_plugin(sim launch.cpp memory.cpp plugin.cpp settings.cpp timeline.cpp)
target_link_libraries(backplane_sim PRIVATE backplane_reference_kernels)
