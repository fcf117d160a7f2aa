# The tests use this too, so it does not depend on libbackplane.
add_library(backplane_model_builder STATIC model_builder.cpp)
target_include_directories(backplane_model_builder PUBLIC ..)
target_link_libraries(backplane_model_builder PUBLIC Backplane::sdk)
