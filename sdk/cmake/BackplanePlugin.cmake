# What find_package(Backplane) gives a plugin's author.

# backplane_add_plugin(NAME SOURCE...) makes the target NAME, which builds NAME.so and exports only
# the entry point.
function(backplane_add_plugin name)
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE Backplane::sdk ${CMAKE_DL_LIBS})
  target_link_options(${name} PRIVATE
    "LINKER:--version-script=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/plugin.map")
  set_target_properties(${name} PROPERTIES
    PREFIX "" C_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden)
  get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
  if(CXX IN_LIST languages)
    target_compile_features(${name} PRIVATE cxx_std_17)
  endif()
endfunction()

# backplane_add_check(TARGET [FLAG...]) registers `backplane check` of that plugin, with any further
# flags, as the CTest test check_TARGET.
function(backplane_add_check target)
  add_test(NAME check_${target} COMMAND Backplane::cli check $<TARGET_FILE:${target}> ${ARGN})
endfunction()
