find_package(nlohmann_json 3.11 REQUIRED)

# Reading tensors and reports through the public API, for the command line and for conformance.
add_library(backplane_tooling STATIC elements.cpp reports.cpp)
target_include_directories(backplane_tooling PUBLIC ..)
target_link_libraries(backplane_tooling
  PUBLIC Backplane::backplane backplane_output PRIVATE nlohmann_json::nlohmann_json)
