# The kernels are compiled to fat binaries that the driver loads, and the rest is plain C++. So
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
precompile_headers(backplane_cuda_objects backplane/plugin.hpp)
if(BACKPLANE_CUDNN_INCLUDE)
  target_include_directories(backplane_cuda_headers SYSTEM INTERFACE ${BACKPLANE_CUDNN_INCLUDE})
  target_sources(backplane_cuda_objects PRIVATE vendor/dnn.cpp)
else()
  message(NOTICE "The cuda plugin will reroute Conv: cuDNN 9's headers were not found.")
  target_sources(backplane_cuda_objects PRIVATE vendor/dnn_absent.cpp)
endif()

set(BACKPLANE_CUDA_ARCHITECTURES "$ENV{BACKPLANE_CUDA_ARCHITECTURES}" CACHE STRING
  "The GPUs to compile kernels for, such as 90 or 75;120. Empty means all.")
set(architectures ${BACKPLANE_CUDA_ARCHITECTURES})
if(NOT architectures)
  # Code for x.0 runs on every x.y. An older toolkit leaves the newest GPUs to the PTX.
  execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --list-gpu-code
    OUTPUT_VARIABLE known COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "[0-9]+" architectures "${known}")
  list(FILTER architectures INCLUDE REGEX "^(75|80|90|100|110|120)$")
endif()

# The kernels use nothing newer than sm_80, so one PTX serves it and every later GPU.
set(nvcc_flags -std=c++17 -fatbin -Xfatbin=-compress-all -I${PROJECT_SOURCE_DIR}/sdk/include)
foreach(architecture IN LISTS architectures)
  if(NOT architecture MATCHES "^[0-9]+$" OR architecture LESS 75)
    message(FATAL_ERROR
      "BACKPLANE_CUDA_ARCHITECTURES takes numbers from 75 up, such as 90, not \"${architecture}\".")
  elseif(architecture LESS 80)
    list(APPEND nvcc_flags -gencode=arch=compute_75,code=sm_${architecture})
  else()
    list(APPEND nvcc_flags -gencode=arch=compute_80,code=sm_${architecture}
                           -gencode=arch=compute_80,code=compute_80)
  endif()
endforeach()
list(REMOVE_DUPLICATES nvcc_flags)
# ptxas itself refuses more than the 48 KiB of shared memory that every GPU gives a block.
list(APPEND nvcc_flags -Xptxas=--warn-on-spills)
if(BACKPLANE_WERROR)
  list(APPEND nvcc_flags --Werror=all-warnings)
endif()

# Each kernels/FAMILY.cu is a module of its own.
file(GLOB families CONFIGURE_DEPENDS kernels/*.cu)
set(fatbins "")
set(images "")
foreach(source IN LISTS families)
  cmake_path(GET source STEM family)
  set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/${family}.fatbin)
  add_custom_command(
    OUTPUT ${fatbin}
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} ${nvcc_flags} -MD -MF ${fatbin}.d ${source} -o ${fatbin}
    DEPENDS ${source}
    DEPFILE ${fatbin}.d
    COMMENT "Compiling the CUDA kernels of ${family}.cu"
    VERBATIM)
  list(APPEND fatbins ${fatbin})
  string(APPEND images " X(${family})")
endforeach()
file(CONFIGURE OUTPUT families.hpp CONTENT "#define BP_CUDA_FAMILIES(X)${images}\n")
set_source_files_properties(driver/platform.cpp PROPERTIES
  OBJECT_DEPENDS "${fatbins}"
  INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}
  COMPILE_DEFINITIONS BP_CUDA_FATBINS="${CMAKE_CURRENT_BINARY_DIR}")

backplane_plugin(cuda driver/platform.cpp)
target_link_libraries(backplane_cuda PRIVATE backplane_cuda_objects)
own_install(PROGRAMS gpu_check.py DESTINATION share/backplane)
file(GLOB checks CONFIGURE_DEPENDS gpu_checks/*.py)
own_install(FILES ${checks} DESTINATION share/backplane/gpu_checks)
