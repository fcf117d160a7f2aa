# The tests use this too, so it does not depend on libbackplane.
add_library(backplane_model_builder STATIC model_builder.cpp)
target_include_directories(backplane_model_builder PUBLIC ..)
target_link_libraries(backplane_model_builder PUBLIC Backplane::sdk)

# What `backplane check` runs. It uses only the public API.
set(hot child.cpp script.cpp services.cpp tolerance.cpp)
add_library(backplane_conformance STATIC ${hot}
  cases/elementwise.cpp cases/extents.cpp cases/fusions.cpp cases/movement.cpp cases/products.cpp
  cases/reductions.cpp cases/spatial.cpp catalogue.cpp graphs.cpp leaks.cpp pages.cpp quantized.cpp
  stage.cpp suite.cpp trial.cpp)
target_link_libraries(backplane_conformance
  PUBLIC backplane_tooling backplane_model_builder PRIVATE Threads::Threads)
# The others have no loops over elements, and take longer to optimise than to run.
target_compile_options(backplane_conformance PRIVATE -O0)
set_source_files_properties(${hot} PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
precompile_headers(backplane_conformance)
