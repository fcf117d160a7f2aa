backplane_test(ml forest_test.cpp)
add_dependencies(test_ml backplane_ml backplane_reference)
