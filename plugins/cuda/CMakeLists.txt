# The kernels are compiled to one fat binary that the driver loads, and the rest is plain C++. So
# the plugin links no NVIDIA library, and the tests can reuse all of its host code as it is.

find_package(CUDAToolkit 12 QUIET)
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  message(NOTICE "The cuda plugin is left out: nvcc 12 or later was not found.")
  return()
endif()
find_path(BACKPLANE_CUBLAS_INCLUDE cublasLt.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_path(BACKPLANE_NVTX_INCLUDE nvtx3/nvToolsExt.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_path(BACKPLANE_CUDNN_INCLUDE cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(NOT BACKPLANE_CUBLAS_INCLUDE OR NOT BACKPLANE_NVTX_INCLUDE)
  message(NOTICE "The cuda plugin is left out: the toolkit lacks cuBLAS's or NVTX's headers.")
  return()
endif()

add_library(backplane_cuda_headers INTERFACE)
target_include_directories(backplane_cuda_headers INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(backplane_cuda_headers SYSTEM INTERFACE
  ${CUDAToolkit_INCLUDE_DIRS} ${BACKPLANE_CUBLAS_INCLUDE} ${BACKPLANE_NVTX_INCLUDE})
target_link_libraries(backplane_cuda_headers INTERFACE Backplane::sdk ${CMAKE_DL_LIBS})

file(GLOB sources CONFIGURE_DEPENDS device/*.cpp driver/*.cpp ops/*.cpp)
list(FILTER sources EXCLUDE REGEX "/platform\\.cpp$")
add_library(backplane_cuda_objects OBJECT plugin.cpp ${sources} vendor/blas.cpp)
target_link_libraries(backplane_cuda_objects PUBLIC backplane_cuda_headers)
if(BACKPLANE_CUDNN_INCLUDE)
  target_include_directories(backplane_cuda_headers SYSTEM INTERFACE ${BACKPLANE_CUDNN_INCLUDE})
  target_sources(backplane_cuda_objects PRIVATE vendor/dnn.cpp)
else()
  message(NOTICE "The cuda plugin will reroute Conv: cuDNN 9's headers were not found.")
  target_sources(backplane_cuda_objects PRIVATE vendor/dnn_absent.cpp)
endif()

# The kernels use nothing newer than sm_80, so one PTX serves both and every later GPU.
set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin)
file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*)
add_custom_command(
  OUTPUT ${fatbin}
  COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++17 -fatbin
          "-gencode=arch=compute_80,code=[sm_80,sm_90,compute_80]"
          $<$<BOOL:${BACKPLANE_WERROR}>:--Werror=all-warnings>
          -I${PROJECT_SOURCE_DIR}/sdk/include kernels/module.cu -o ${fatbin}
  DEPENDS ${kernel_sources}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  COMMENT "Compiling the CUDA kernels"
  VERBATIM COMMAND_EXPAND_LISTS)
set_source_files_properties(driver/platform.cpp PROPERTIES
  OBJECT_DEPENDS ${fatbin} COMPILE_DEFINITIONS BP_CUDA_FATBIN="${fatbin}")

backplane_plugin(cuda driver/platform.cpp)
target_link_libraries(backplane_cuda PRIVATE backplane_cuda_objects)
install(PROGRAMS gpu_check.py DESTINATION share/backplane)
