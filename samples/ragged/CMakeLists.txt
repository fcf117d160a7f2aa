add_executable(ragged ragged.cpp)
target_link_libraries(ragged PRIVATE Backplane::backplane)
