# find_package(Backplane) gives
#   Backplane::backplane  the library, for applications
#   Backplane::sdk        the plugin headers
#   Backplane::cli        the backplane program
# and the functions of BackplaneInstall.cmake and BackplanePlugin.cmake.
include("${CMAKE_CURRENT_LIST_DIR}/BackplaneTargets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/BackplaneInstall.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/BackplanePlugin.cmake")
