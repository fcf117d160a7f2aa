add_executable(minimal_app minimal.c)
target_link_libraries(minimal_app PRIVATE Backplane::backplane)
