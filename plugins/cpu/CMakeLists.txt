option(BACKPLANE_CPU_PRIVATE_LIBRARIES
  "Give the cpu plugin renamed copies of oneDNN and Highway, so that they cannot clash with a host's"
  ON)

find_package(dnnl 3.13 CONFIG REQUIRED)
find_package(hwy 1.4 CONFIG REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
backplane_plugin(cpu ${sources})
target_include_directories(backplane_cpu PRIVATE .)
# Its plain loops are for the compiler to vectorise.
set_source_files_properties(elementwise/scalar_loops.cpp PROPERTIES
  COMPILE_OPTIONS "-O3;-fno-math-errno;-fno-trapping-math")
target_link_libraries(backplane_cpu PRIVATE ${CMAKE_DL_LIBS})
# oneDNN is not linked: base/onednn.cpp loads it when a kernel first needs it.
target_include_directories(backplane_cpu SYSTEM PRIVATE
  $<TARGET_PROPERTY:DNNL::dnnl,INTERFACE_INCLUDE_DIRECTORIES>
  $<TARGET_PROPERTY:hwy::hwy,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_definitions(backplane_cpu PRIVATE BACKPLANE_VERSION="${PROJECT_VERSION}")

if(BACKPLANE_CPU_PRIVATE_LIBRARIES)
  include(PrivateLibraries.cmake)
else()
  target_link_libraries(backplane_cpu PRIVATE hwy::hwy)
  target_compile_definitions(backplane_cpu PRIVATE
    BACKPLANE_ONEDNN_FILE="$<TARGET_SONAME_FILE_NAME:DNNL::dnnl>")
endif()
