if(NOT TARGET backplane_opencl)
  return()
endif()

add_library(opencl_disguise MODULE disguise.c)
target_include_directories(opencl_disguise SYSTEM PRIVATE ${BACKPLANE_OPENCL_INCLUDE})
set_target_properties(opencl_disguise PROPERTIES
  PREFIX "" C_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
