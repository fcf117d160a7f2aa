backplane_test(pools INTERNAL pools_test.cpp)
backplane_test(devices view_test.cpp tensor_test.cpp)
target_include_directories(test_devices SYSTEM PRIVATE ${BACKPLANE_DLPACK_INCLUDE})
foreach(test test_pools test_devices)
  add_dependencies(${test} probe backplane_sim)
  target_compile_definitions(${test} PRIVATE
    PROBE="$<TARGET_FILE:probe>" SIM="$<TARGET_FILE:backplane_sim>")
endforeach()
