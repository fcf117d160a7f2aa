set(fuzzers onnx target_file tensor_file)
list(TRANSFORM fuzzers APPEND .cpp OUTPUT_VARIABLE entry_points)

if(NOT BACKPLANE_SANITIZE MATCHES "fuzzer-no-link")
  # Other builds only keep them compiling.
  add_library(fuzz_entry_points OBJECT ${entry_points} mutator.cpp)
  target_compile_options(fuzz_entry_points PRIVATE -O0)
  target_link_libraries(fuzz_entry_points PRIVATE backplane_internals)
  return()
endif()

# Only the layers that read files, because instrumented code is slow to compile.
set(core ${PROJECT_SOURCE_DIR}/core)
file(GLOB_RECURSE readers CONFIGURE_DEPENDS
  ${core}/base/*.cpp ${core}/graph/*.cpp ${core}/onnx/*.cpp ${core}/route/*.cpp)
list(FILTER readers EXCLUDE REGEX "/base/(log|thread_pool)\\.cpp$")
find_package(nlohmann_json REQUIRED)
add_library(fuzzed_core STATIC ${readers})
target_include_directories(fuzzed_core PUBLIC ${core} ${core}/include)
target_link_libraries(fuzzed_core PUBLIC Backplane::sdk nlohmann_json::nlohmann_json)

add_custom_target(fuzzers)
foreach(name IN LISTS fuzzers)
  add_executable(fuzz_${name} ${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE fuzzed_core)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${name})
endforeach()
target_sources(fuzz_onnx PRIVATE mutator.cpp)
