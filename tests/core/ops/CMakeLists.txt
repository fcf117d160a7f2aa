add_executable(op_reference op_reference.cpp)
target_compile_options(op_reference PRIVATE -O0)
target_link_libraries(op_reference PRIVATE backplane_internals)
add_test(NAME op_reference_is_current COMMAND op_reference ${PROJECT_SOURCE_DIR}/docs/ops.md)

backplane_test(ops INTERNAL notation.cpp dim_test.cpp rules_test.cpp graph_test.cpp
  contract_test.cpp)
