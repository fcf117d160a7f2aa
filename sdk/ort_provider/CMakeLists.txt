find_path(BACKPLANE_ONNXRUNTIME_INCLUDE onnxruntime_ep_c_api.h
  PATH_SUFFIXES onnxruntime onnxruntime/core/session)
set(api_version 0)
if(BACKPLANE_ONNXRUNTIME_INCLUDE)
  file(STRINGS ${BACKPLANE_ONNXRUNTIME_INCLUDE}/onnxruntime_c_api.h line
    REGEX "^#define ORT_API_VERSION ")
  string(REGEX MATCH "[0-9]+" api_version "${line}")
endif()
if(api_version LESS 24)
  message(NOTICE
    "The ONNX Runtime provider is left out: the headers of ONNX Runtime 1.24 or later were not found")
  add_custom_target(backplane_ort_provider)
  return()
endif()

add_library(backplane_ort_provider MODULE
  factory.cpp graph.cpp host.cpp model.cpp part.cpp partition.cpp provider.cpp settings.cpp)
target_include_directories(backplane_ort_provider PRIVATE ..)
target_include_directories(backplane_ort_provider SYSTEM PRIVATE ${BACKPLANE_ONNXRUNTIME_INCLUDE})
target_link_libraries(backplane_ort_provider PRIVATE Backplane::backplane)
target_link_options(backplane_ort_provider PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(backplane_ort_provider PROPERTIES INSTALL_RPATH $ORIGIN)
own_install(TARGETS backplane_ort_provider LIBRARY DESTINATION lib)
