backplane_test(running run_test.cpp eager_test.cpp)
target_link_libraries(test_running PRIVATE test_scene)

backplane_test(arena INTERNAL arena_test.cpp)
