# The sim plugin, behind a switch that fails any one of its calls.
add_library(flaky MODULE flaky.c)
target_link_libraries(flaky PRIVATE Backplane::sdk ${CMAKE_DL_LIBS})
target_compile_definitions(flaky PRIVATE SIM="$<TARGET_FILE:backplane_sim>")
set_target_properties(flaky PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# An application with its own allocator. Each scenario gets a process to itself.
add_executable(test_host host.cpp allocator.cpp failures.cpp lifetimes.cpp neighbours.cpp
  steady.cpp)
target_link_libraries(test_host PRIVATE
  Backplane::backplane backplane_model_builder Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(test_host PRIVATE FLAKY="$<TARGET_FILE:flaky>")
target_compile_options(test_host PRIVATE -O0)
add_dependencies(test_host flaky backplane_plugins)

set(scenarios threads_share_a_program a_run_can_be_cancelled logs_go_to_the_callback
  each_plugin_call_can_fail released_in_any_order never_released released_during_exit
  threads_follow_affinity process_state_is_untouched)
# The sanitizers have their own allocator and threads, and one cannot fork.
if(NOT BACKPLANE_SANITIZE)
  list(APPEND scenarios each_allocation_can_fail memory_is_flat_over_shapes
    memory_is_flat_over_runs one_pool_that_sleeps a_child_runs_its_parents_program
    a_loop_over_a_sequence_allocates_in_step_with_its_length)
  if(cpu IN_LIST BACKPLANE_PLUGINS)
    list(APPEND scenarios a_repeated_run_allocates_nothing attention_memory_is_linear_in_length
      decoding_allocates_nothing)
  endif()
endif()
foreach(scenario IN LISTS scenarios)
  add_test(NAME host.${scenario} COMMAND test_host ${scenario})
endforeach()
