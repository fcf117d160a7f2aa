# The install rules and the CMake package. Every path is relative, so an install can be moved.
# The build tree gets the package too, and serves as an SDK without being installed.
include(CMakePackageConfigHelpers)

set(package lib/cmake/Backplane)
set(built_package ${PROJECT_BINARY_DIR}/${package})

set_target_properties(backplane_sdk PROPERTIES EXPORT_NAME sdk)
set_target_properties(backplane_cli PROPERTIES EXPORT_NAME cli)
own_install(TARGETS backplane backplane_sdk backplane_cli EXPORT BackplaneTargets
  RUNTIME DESTINATION bin LIBRARY DESTINATION lib)
own_install(DIRECTORY ${PROJECT_SOURCE_DIR}/core/include/ ${PROJECT_SOURCE_DIR}/sdk/include/
  DESTINATION include)

own_install(EXPORT BackplaneTargets NAMESPACE Backplane:: DESTINATION ${package})
export(TARGETS backplane backplane_sdk backplane_cli NAMESPACE Backplane::
  FILE ${built_package}/BackplaneTargets.cmake)
write_basic_package_version_file(${built_package}/BackplaneConfigVersion.cmake
  COMPATIBILITY SameMajorVersion)
own_install(FILES ${built_package}/BackplaneConfigVersion.cmake DESTINATION ${package})
foreach(name BackplaneConfig.cmake BackplaneInstall.cmake BackplanePlugin.cmake plugin.map)
  configure_file(${CMAKE_CURRENT_LIST_DIR}/${name} ${built_package}/${name} COPYONLY)
  own_install(FILES ${built_package}/${name} DESTINATION ${package})
endforeach()

configure_file(${PROJECT_SOURCE_DIR}/NOTICE ${PROJECT_BINARY_DIR}/share/backplane/NOTICE COPYONLY)
own_install(FILES ${PROJECT_SOURCE_DIR}/NOTICE DESTINATION share/backplane)

configure_file(${CMAKE_CURRENT_LIST_DIR}/backplane.pc.in backplane.pc @ONLY)
own_install(FILES ${CMAKE_CURRENT_BINARY_DIR}/backplane.pc DESTINATION lib/pkgconfig)
