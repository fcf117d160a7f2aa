# The plugins of docs/plugin-guide.md. This folder also builds alone, against an installed SDK.
cmake_minimum_required(VERSION 3.20)
project(BackplaneSamplePlugins C CXX)

if(NOT TARGET Backplane::sdk)
  find_package(Backplane 1 REQUIRED)
  enable_testing()
endif()
find_package(Threads REQUIRED)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

backplane_add_plugin(minimal minimal.c)
backplane_add_check(minimal)

backplane_add_plugin(convnet convnet.cpp)
backplane_add_check(convnet)

backplane_add_plugin(toy toy.cpp)
target_link_libraries(toy PRIVATE Threads::Threads)
backplane_add_check(toy)
