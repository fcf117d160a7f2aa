# backplane_install(TARGET... [PLUGINS NAME...]) installs those programs into bin/, and into lib/
# all that they need of Backplane. A NAME is one of Backplane's plugins, or a target from
# backplane_add_plugin. The default is cpu. `reference`, the last resort, always comes too.
function(backplane_install)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "" PLUGINS)
  if(NOT arg_PLUGINS)
    set(arg_PLUGINS cpu)
  endif()
  # A build tree has the layout of an installation.
  set(lib "$<TARGET_FILE_DIR:Backplane::backplane>")
  get_target_property(imported Backplane::backplane IMPORTED)

  set(plugins ${arg_PLUGINS} reference)
  list(REMOVE_DUPLICATES plugins)
  foreach(name IN LISTS plugins)
    set(type "")
    if(TARGET ${name})
      get_target_property(type ${name} TYPE)
    endif()
    if(type STREQUAL "MODULE_LIBRARY")
      install(TARGETS ${name} LIBRARY DESTINATION lib/backplane)
    elseif(TARGET backplane_${name} OR
           (imported AND EXISTS "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../backplane/${name}.so"))
      install(PROGRAMS "${lib}/backplane/${name}.so" DESTINATION lib/backplane)
    else()
      message(FATAL_ERROR "backplane_install: this Backplane has no plugin '${name}', "
        "and no target of that name is a plugin")
    endif()
  endforeach()
  if(cpu IN_LIST plugins)
    install(DIRECTORY "${lib}/backplane/private" DESTINATION lib/backplane
      OPTIONAL USE_SOURCE_PERMISSIONS)
  endif()
  install(PROGRAMS "$<TARGET_FILE:Backplane::backplane>" DESTINATION lib)
  install(PROGRAMS "${lib}/backplane/backplane-isolate" DESTINATION lib/backplane)
  install(FILES "${lib}/../share/backplane/NOTICE" DESTINATION share/backplane)

  if(arg_UNPARSED_ARGUMENTS)
    set_property(TARGET ${arg_UNPARSED_ARGUMENTS} APPEND PROPERTY INSTALL_RPATH "$ORIGIN/../lib")
    install(TARGETS ${arg_UNPARSED_ARGUMENTS} RUNTIME DESTINATION bin LIBRARY DESTINATION lib)
  endif()
endfunction()
