find_package(nlohmann_json REQUIRED)

add_library(test_scene STATIC scene.cpp)
target_compile_options(test_scene PRIVATE -O0)
target_include_directories(test_scene PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(test_scene
  PUBLIC Backplane::backplane backplane_model_builder Catch2::Catch2
  PRIVATE nlohmann_json::nlohmann_json)
add_dependencies(test_scene backplane_reference backplane_sim)

backplane_test(routing ladder_test.cpp report_test.cpp random_test.cpp)
target_link_libraries(test_routing PRIVATE test_scene)

add_library(claimer MODULE claimer.cpp)
target_link_libraries(claimer PRIVATE Backplane::sdk)
set_target_properties(claimer PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
