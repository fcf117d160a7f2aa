# Copies the cpu plugin's libraries into lib/backplane/private/ under names that no host uses.

find_program(BACKPLANE_PATCHELF patchelf REQUIRED)
set(private_dir ${BACKPLANE_PLUGIN_DIR}/private)

# private_library(NAME FILE [PATCHELF_ARGUMENT...]) makes a stripped libbackplane-NAME.so from FILE.
function(private_library name file)
  set(soname libbackplane-${name}.so)
  set(copy ${private_dir}/${soname})
  add_custom_command(OUTPUT ${copy} DEPENDS ${file} VERBATIM
    COMMAND ${CMAKE_COMMAND} -E make_directory ${private_dir}
    COMMAND ${CMAKE_STRIP} --strip-unneeded -o ${copy} ${file}
    COMMAND ${BACKPLANE_PATCHELF} --set-soname ${soname} ${copy}
    COMMAND ${BACKPLANE_PATCHELF} --set-rpath $ORIGIN ${ARGN} ${copy})
  target_sources(backplane_cpu PRIVATE ${copy})
  own_install(PROGRAMS ${copy} DESTINATION lib/backplane/private)
endfunction()

get_target_property(dnnl_file DNNL::dnnl LOCATION)
cmake_path(REPLACE_FILENAME dnnl_file libstdc++.so.6 OUTPUT_VARIABLE stdcxx_file)

# A prebuilt oneDNN may need the libstdc++ beside it, which is newer than the host's. The host's
# is searched first, so that the copy only fills its gaps. Otherwise, in a host such as Python that
# loads libstdc++ locally, the two would share their locale facet numbers and not their facets.
if(EXISTS ${stdcxx_file})
  private_library(stdc++ ${stdcxx_file})
  private_library(dnnl ${dnnl_file} --replace-needed libstdc++.so.6 libbackplane-stdc++.so)
  add_custom_command(OUTPUT ${private_dir}/libbackplane-dnnl.so APPEND
    COMMAND ${BACKPLANE_PATCHELF} --add-needed libstdc++.so.6 ${private_dir}/libbackplane-dnnl.so)
else()
  private_library(dnnl ${dnnl_file})
endif()

target_compile_definitions(backplane_cpu PRIVATE
  BACKPLANE_ONEDNN_FILE="private/libbackplane-dnnl.so")
