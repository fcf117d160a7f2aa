# For a target with no prebuilt Catch2 3: the names that the tests use, over the single header of
# version 2 in the folder BACKPLANE_CATCH2_2.
set(folder ${CMAKE_CURRENT_BINARY_DIR}/catch2_names)
file(CONFIGURE OUTPUT ${folder}/catch2/catch_test_macros.hpp CONTENT "#include <catch2/catch.hpp>\n")
file(CONFIGURE OUTPUT ${folder}/catch2/generators/catch_generators.hpp CONTENT "")
file(CONFIGURE OUTPUT ${folder}/catch2/matchers/catch_matchers_string.hpp CONTENT [[
#include <catch2/catch.hpp>
namespace Catch::Matchers {
inline auto ContainsSubstring(const std::string& text) { return Contains(text); }
}
]])
file(CONFIGURE OUTPUT ${folder}/main.cpp
  CONTENT "#define CATCH_CONFIG_MAIN\n#include <catch2/catch.hpp>\n")

add_library(catch2_main STATIC ${folder}/main.cpp)
target_compile_options(catch2_main PRIVATE -O0)
# Not a system folder, so that it comes before one that has version 3.
target_include_directories(catch2_main PUBLIC ${folder})
target_include_directories(catch2_main SYSTEM PUBLIC ${BACKPLANE_CATCH2_2})
add_library(Catch2::Catch2 ALIAS catch2_main)
add_library(Catch2::Catch2WithMain ALIAS catch2_main)
