add_executable(ranks ranks.cpp)
target_link_libraries(ranks PRIVATE Backplane::backplane)
