include(../reference/kernels.cmake)

backplane_plugin(sim compiler.cpp launch.cpp memory.cpp plugin.cpp reference.cpp settings.cpp timeline.cpp
  $<TARGET_OBJECTS:backplane_reference_kernels> $<TARGET_OBJECTS:backplane_reference_embedded>)
