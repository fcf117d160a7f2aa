# Under pip, or as part of another project, nobody has run ./dev, so install what it would.
if(SKBUILD OR NOT PROJECT_IS_TOP_LEVEL)
  set(fetch ON)
else()
  set(fetch OFF)
endif()
option(BACKPLANE_FETCH_DEPENDENCIES
  "Install the pinned dependencies into Backplane's cache, instead of finding the system's" ${fetch})

if(BACKPLANE_FETCH_DEPENDENCIES)
  foreach(packages opencl_headers.conda build.conda)
    execute_process(COMMAND bash -c "source .deps/install.sh && need ${packages}"
      WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
      OUTPUT_VARIABLE prefix OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
    list(PREPEND CMAKE_PREFIX_PATH ${prefix})
  endforeach()
  # Only the ONNX Runtime provider needs these, and it is left out without them.
  execute_process(COMMAND bash -c "source .deps/install.sh && need onnxruntime_headers.conda"
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    OUTPUT_VARIABLE prefix OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed)
  if(NOT failed)
    list(PREPEND CMAKE_INCLUDE_PATH ${prefix}/include)
  endif()
endif()
