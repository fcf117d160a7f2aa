# All of these are used header-only, and stay hidden inside the library.
find_path(BACKPLANE_BOOST_INCLUDE boost/dll/shared_library.hpp REQUIRED)
find_path(BACKPLANE_SPDLOG_INCLUDE spdlog/logger.h REQUIRED)
find_path(BACKPLANE_DLPACK_INCLUDE dlpack/dlpack.h REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
set(api_sources ${sources})
list(FILTER api_sources INCLUDE REGEX "/core/api/")
list(FILTER sources EXCLUDE REGEX "/core/(api|child|output)/")

# It needs nothing else of the core, and the command line links it too.
add_library(backplane_output STATIC output/json.cpp output/text.cpp output/write_file.cpp)
target_include_directories(backplane_output PUBLIC .)
target_link_libraries(backplane_output PRIVATE nlohmann_json::nlohmann_json)

# What only loads, plans or reports is compiled for size, which nearly halves it.
string(JOIN "|" cold "/core/(onnx|route|report|loader|graph/rewrites|graph/ops)/"
  "/core/(base/log|exec/(executable|profile|domains|rooms|lost_devices)).cpp")
set(cold_sources ${sources})
list(FILTER cold_sources INCLUDE REGEX ${cold})
list(FILTER sources EXCLUDE REGEX ${cold})
add_library(backplane_cold OBJECT ${cold_sources})
if(NOT BACKPLANE_SANITIZE)
  target_compile_options(backplane_cold PRIVATE $<$<NOT:$<CONFIG:Debug>>:-Os>)
endif()

# Everything under the C API. Tests of the internals link this too.
add_library(backplane_internals STATIC ${sources} $<TARGET_OBJECTS:backplane_cold>)
foreach(part backplane_internals backplane_cold)
  target_include_directories(${part} PUBLIC . include)
  target_include_directories(${part} SYSTEM PUBLIC
    ${BACKPLANE_BOOST_INCLUDE} ${BACKPLANE_SPDLOG_INCLUDE} ${BACKPLANE_DLPACK_INCLUDE})
  target_compile_definitions(${part} PRIVATE BOOST_DLL_USE_STD_FS FMT_HEADER_ONLY)
  target_link_libraries(${part} PUBLIC
    backplane_output Backplane::sdk nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
  precompile_headers(${part} chrono list set variant)
endforeach()
target_link_options(backplane_internals INTERFACE LINKER:--gc-sections)

# The program that isolated plugins run in. It lies among them, and the library finds it there.
file(GLOB child_sources CONFIGURE_DEPENDS child/*.cpp)
add_executable(backplane_isolate ${child_sources})
target_link_libraries(backplane_isolate PRIVATE backplane_internals)
set_target_properties(backplane_isolate PROPERTIES
  OUTPUT_NAME backplane-isolate RUNTIME_OUTPUT_DIRECTORY ${BACKPLANE_PLUGIN_DIR})
own_install(TARGETS backplane_isolate RUNTIME DESTINATION lib/backplane)

add_library(backplane SHARED ${api_sources})
add_library(Backplane::backplane ALIAS backplane)
target_include_directories(backplane PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_definitions(backplane PRIVATE BACKPLANE_VERSION="${PROJECT_VERSION}")
target_link_libraries(backplane PRIVATE backplane_internals)
add_dependencies(backplane backplane_isolate)
precompile_headers(backplane)
# The library stays loaded, because plugins and its threads may outlive a host's dlclose.
target_link_options(backplane PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map LINKER:-z,nodelete)
set_target_properties(backplane PROPERTIES SOVERSION 1)
