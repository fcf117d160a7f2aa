# How Backplane's own targets are compiled and laid out. The build tree has the installed layout:
# bin/, lib/libbackplane.so, and the plugins in lib/backplane/.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_C_STANDARD 99)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(BACKPLANE_PLUGIN_DIR ${PROJECT_BINARY_DIR}/lib/backplane)

# A project that takes Backplane in, and names no build type, should still get fast kernels.
add_compile_options("$<$<CONFIG:>:-O2>")
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wpedantic>")
if(BACKPLANE_WERROR)
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Werror>")
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 raises these falsely inside the standard library's strings and optionals.
  set(false_alarms -Wno-restrict -Wno-maybe-uninitialized -Wno-array-bounds -Wno-stringop-overflow)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${false_alarms}>")
endif()
if(BACKPLANE_SANITIZE)
  add_compile_options(-fsanitize=${BACKPLANE_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${BACKPLANE_SANITIZE})
endif()
if(BACKPLANE_STATIC_RUNTIME)
  # Only C crosses between our files, so each can have a copy that nothing else sees.
  add_link_options(-static-libstdc++ LINKER:--exclude-libs,ALL LINKER:--gc-sections)
  # The archive comes before libgcc_s, whose f16 conversions are recent. The unwinder stays shared.
  link_libraries(gcc)
endif()

# An application that takes Backplane in chooses what it installs, with backplane_install.
macro(own_install)
  if(BACKPLANE_INSTALL)
    install(${ARGN})
  endif()
endmacro()

find_package(Threads REQUIRED)

add_library(backplane_sdk INTERFACE)
add_library(Backplane::sdk ALIAS backplane_sdk)
target_include_directories(backplane_sdk INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/sdk/include> $<INSTALL_INTERFACE:include>)

# precompile_headers(TARGET [HEADER...]): parsing these would be half of most files' compile time.
# A source with other options than its target's needs SKIP_PRECOMPILE_HEADERS.
function(precompile_headers target)
  set(headers algorithm array atomic cmath functional map memory mutex optional span sstream string
    vector ${ARGN})
  list(TRANSFORM headers REPLACE ".+" "<\\0>")
  target_precompile_headers(${target} PRIVATE ${headers})
endfunction()

# Builds every plugin.
add_custom_target(backplane_plugins)

# backplane_plugin(NAME SOURCE...) makes the target backplane_NAME and lib/backplane/NAME.so.
function(backplane_plugin name)
  add_library(backplane_${name} MODULE ${ARGN})
  target_link_libraries(backplane_${name} PRIVATE Backplane::sdk)
  target_link_options(backplane_${name} PRIVATE
    LINKER:--version-script=${PROJECT_SOURCE_DIR}/sdk/cmake/plugin.map)
  set_target_properties(backplane_${name} PROPERTIES
    PREFIX "" OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${BACKPLANE_PLUGIN_DIR})
  add_dependencies(backplane_plugins backplane_${name})
  own_install(TARGETS backplane_${name} LIBRARY DESTINATION lib/backplane)
endfunction()
