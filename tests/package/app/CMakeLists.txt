# An application outside the checkout. It takes Backplane from an installation, or from a git URL.
cmake_minimum_required(VERSION 3.25)
project(App CXX)

if(BACKPLANE_URL)
  include(FetchContent)
  FetchContent_Declare(Backplane GIT_REPOSITORY ${BACKPLANE_URL} GIT_TAG HEAD)
  FetchContent_MakeAvailable(Backplane)
else()
  find_package(Backplane 1 REQUIRED)
endif()

add_executable(app app.cpp)
target_link_libraries(app PRIVATE Backplane::backplane)
backplane_install(app PLUGINS cpu)

if(CROWDED)
  find_package(Protobuf REQUIRED)
  find_package(OpenMP REQUIRED)
  target_compile_definitions(app PRIVATE CROWDED)
  target_link_libraries(app PRIVATE protobuf::libprotobuf OpenMP::OpenMP_CXX)
endif()
