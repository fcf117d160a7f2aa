backplane_test(running run_test.cpp eager_test.cpp)
target_link_libraries(test_running PRIVATE test_scene)

backplane_test(arena INTERNAL arena_test.cpp)

add_library(recorder MODULE recorder.cpp)
target_link_libraries(recorder PRIVATE Backplane::sdk)
set_target_properties(recorder PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
