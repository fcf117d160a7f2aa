option(BACKPLANE_CPU_PRIVATE_LIBRARIES
  "Give the cpu plugin a renamed copy of oneDNN, so that it cannot clash with a host's" ON)

# Highway is used header-only.
find_path(BACKPLANE_HIGHWAY_INCLUDE hwy/highway.h REQUIRED)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  find_package(dnnl 3.13 CONFIG REQUIRED)
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
if(NOT dnnl_FOUND)
  list(FILTER sources EXCLUDE REGEX "/onednn\\.cpp$")
endif()
backplane_plugin(cpu ${sources})
target_include_directories(backplane_cpu PRIVATE .)
target_include_directories(backplane_cpu SYSTEM PRIVATE ${BACKPLANE_HIGHWAY_INCLUDE})
target_compile_definitions(backplane_cpu PRIVATE BACKPLANE_VERSION="${PROJECT_VERSION}")
target_link_libraries(backplane_cpu PRIVATE ${CMAKE_DL_LIBS})
# Its plain loops are for the compiler to vectorise.
set_source_files_properties(elementwise/scalar_loops.cpp PROPERTIES
  COMPILE_OPTIONS "-O3;-fno-math-errno;-fno-trapping-math" SKIP_PRECOMPILE_HEADERS ON)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # It would load all of a tile's rows at once, and spill sums to make room.
  set_source_files_properties(conv/implicit_gemm_tile.cpp matmul/block_loops.cpp matmul/tile.cpp
    PROPERTIES COMPILE_OPTIONS -fno-schedule-insns SKIP_PRECOMPILE_HEADERS ON)
endif()
precompile_headers(backplane_cpu backplane/plugin.hpp)

if(NOT dnnl_FOUND)
  return()
endif()
# oneDNN is not linked: base/onednn.cpp loads it when a kernel first needs it.
target_include_directories(backplane_cpu SYSTEM PRIVATE
  $<TARGET_PROPERTY:DNNL::dnnl,INTERFACE_INCLUDE_DIRECTORIES>)
if(BACKPLANE_CPU_PRIVATE_LIBRARIES)
  include(PrivateLibraries.cmake)
else()
  target_compile_definitions(backplane_cpu PRIVATE
    BACKPLANE_ONEDNN_FILE="$<TARGET_SONAME_FILE_NAME:DNNL::dnnl>")
endif()
