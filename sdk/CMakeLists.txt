include(cmake/BackplanePlugin.cmake)

add_subdirectory(tooling)
add_subdirectory(conformance)
add_subdirectory(cli)

include(cmake/Package.cmake)
