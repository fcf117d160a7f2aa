cmake_minimum_required(VERSION 3.20)
project(acme CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# The hint is the SDK that made this project. CMAKE_PREFIX_PATH overrides it.
find_package(Backplane 1 REQUIRED HINTS "@BACKPLANE_PREFIX@")

enable_testing()
backplane_add_plugin(acme plugin.cpp)
backplane_add_check(acme)
install(TARGETS acme LIBRARY DESTINATION .)
