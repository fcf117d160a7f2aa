include(cmake/BackplaneInstall.cmake)
include(cmake/BackplanePlugin.cmake)

add_subdirectory(tooling)
add_subdirectory(conformance)
add_subdirectory(cli)
add_subdirectory(ort_provider)

include(cmake/Package.cmake)
