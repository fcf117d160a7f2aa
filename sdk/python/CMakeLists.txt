find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# A wheel serves every Python from 3.10 on, so it leaves what differs to the package nanobind-backend.
# So does a cross build, which then needs no Python of its target.
if(SKBUILD OR CMAKE_CROSSCOMPILING)
  set(stable_abi BACKEND_MODULE nanobind_backend)
endif()
nanobind_add_module(backplane_python NB_SUPPRESS_WARNINGS NB_DOMAIN backplane ${stable_abi}
  arguments.cpp attributes.cpp builder.cpp dlpack.cpp interpreter.cpp models.cpp module.cpp
  running.cpp tensors.cpp)
target_link_libraries(backplane_python PRIVATE Backplane::backplane Threads::Threads)
target_include_directories(backplane_python SYSTEM PRIVATE ${BACKPLANE_DLPACK_INCLUDE})

# It trades exceptions with nanobind-backend, so the two must share the system's C++ runtime. Only
# what an old one lacks is taken from the compiler's.
if(BACKPLANE_STATIC_RUNTIME)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.a
    OUTPUT_VARIABLE runtime OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(newer eh_call.o eh_ptr.o functexcept.o futex.o string-inst.o)
  execute_process(COMMAND ${CMAKE_AR} x ${runtime} ${newer}
    WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} COMMAND_ERROR_IS_FATAL ANY)
  list(TRANSFORM newer PREPEND ${CMAKE_CURRENT_BINARY_DIR}/)
  target_sources(backplane_python PRIVATE ${newer})
  # The archive comes last, so it gives only the hidden helpers that those call.
  target_link_libraries(backplane_python PRIVATE stdc++ ${runtime})
  set_property(TARGET backplane_python PROPERTY LINK_OPTIONS
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
endif()

# With build/PRESET/python on its path, Python imports the package from the build tree.
set(package ${PROJECT_BINARY_DIR}/python/backplane)
set_target_properties(backplane_python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN/lib)
file(MAKE_DIRECTORY ${package})
file(GLOB files CONFIGURE_DEPENDS backplane/[a-z]* backplane/_*.py backplane/_*.pyi)
foreach(path IN LISTS files ITEMS ${PROJECT_BINARY_DIR}/bin)
  cmake_path(GET path FILENAME name)
  file(CREATE_LINK ${path} ${package}/${name} SYMBOLIC)
endforeach()

# PyTorch finds its back ends through a distribution's entry points, as in pyproject.toml.
set(distribution ${PROJECT_BINARY_DIR}/python/backplane_build_tree-0.dist-info)
file(WRITE ${distribution}/METADATA "Metadata-Version: 2.1\nName: backplane-build-tree\nVersion: 0\n")
file(WRITE ${distribution}/entry_points.txt
  "[torch_dynamo_backends]\nbackplane = backplane.pytorch:compile_graph\n")

# In the wheel, the package's folder is also the prefix of a whole installation.
if(SKBUILD)
  install(TARGETS backplane_python LIBRARY DESTINATION . COMPONENT python)
endif()
