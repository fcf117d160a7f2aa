set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
backplane_add_plugin(faulty faulty.cpp)
target_compile_options(faulty PRIVATE -O0)
