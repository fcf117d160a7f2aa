backplane_test(sim abi_test.cpp)
target_link_libraries(test_sim PRIVATE Backplane::sdk ${CMAKE_DL_LIBS})
target_compile_definitions(test_sim PRIVATE SIM_PLUGIN="$<TARGET_FILE:backplane_sim>")
add_dependencies(test_sim backplane_sim)
