add_executable(digits digits.cpp)
target_link_libraries(digits PRIVATE Backplane::backplane)
target_compile_definitions(digits PRIVATE DIGITS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
