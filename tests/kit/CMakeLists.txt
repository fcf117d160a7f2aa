backplane_test(kit kit_test.cpp)
target_link_libraries(test_kit PRIVATE Backplane::sdk ${CMAKE_DL_LIBS})
