# The host build: the plugin's own objects and kernel source, over a stand-in for NVIDIA's libraries
# that is compiled against their real headers. It is never installed; tests load it by its path.
if(NOT TARGET backplane_cuda OR NOT BACKPLANE_CUDNN_INCLUDE)
  message(NOTICE "The cuda plugin's host build is left out: it needs CUDA's and cuDNN's headers.")
  return()
endif()

add_library(host_cuda SHARED host/blas.cpp host/dnn.cpp host/driver.cpp host/fibers.cpp
  host/installation.cpp host/kernels.cpp host/machine.cpp host/streams.cpp)
target_link_libraries(host_cuda PUBLIC backplane_cuda_headers Threads::Threads)
target_link_options(host_cuda PRIVATE LINKER:-Bsymbolic)
file(GLOB families CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/plugins/cuda
  ${PROJECT_SOURCE_DIR}/plugins/cuda/kernels/*.cu)
list(TRANSFORM families REPLACE ".+" "#include \"\\0\"\n")
string(JOIN "" families ${families})
file(CONFIGURE OUTPUT every_family.hpp CONTENT "${families}")
target_include_directories(host_cuda PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
# A GPU faults on a misaligned access.
set_source_files_properties(host/kernels.cpp PROPERTIES
  COMPILE_OPTIONS "-fsanitize=alignment,bounds;-fsanitize-undefined-trap-on-error")
# Fibers change stacks behind the back of a shadow stack.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set_source_files_properties(host/fibers.cpp PROPERTIES COMPILE_OPTIONS -fcf-protection=none)
endif()

# What stands in for cuDNN in a build without its headers must keep compiling.
add_library(cuda_without_cudnn OBJECT ${PROJECT_SOURCE_DIR}/plugins/cuda/vendor/dnn_absent.cpp)
target_link_libraries(cuda_without_cudnn PRIVATE backplane_cuda_headers)

add_library(backplane_cuda_host MODULE host/platform.cpp)
target_link_libraries(backplane_cuda_host PRIVATE backplane_cuda_objects)
target_link_options(backplane_cuda_host PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/sdk/cmake/plugin.map)
add_dependencies(backplane_cuda_host host_cuda)

set_target_properties(host_cuda PROPERTIES CXX_VISIBILITY_PRESET default)
set_target_properties(backplane_cuda_host PROPERTIES PREFIX "" OUTPUT_NAME cuda_host)
set_target_properties(host_cuda backplane_cuda_host PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

backplane_test(cuda embedding_test.cpp group_test.cpp)
target_link_libraries(test_cuda PRIVATE host_cuda backplane_model_builder)
target_compile_definitions(test_cuda PRIVATE HOST_BUILD="$<TARGET_FILE:backplane_cuda_host>")
add_dependencies(test_cuda backplane_cuda_host backplane_plugins)
