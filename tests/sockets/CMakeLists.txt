# Ordinary socket programs: they know nothing of RDMA.
file(GLOB scenarios CONFIGURE_DEPENDS scenario*.c)
add_executable(socket_scenarios EXCLUDE_FROM_ALL ${scenarios} common.c)
add_executable(socket_random EXCLUDE_FROM_ALL random.c common.c)
set_target_properties(socket_scenarios socket_random PROPERTIES
	RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests/programs)
add_dependencies(test-programs socket_scenarios socket_random)

# Libraries that the tests preload behind the switch.
foreach(name early_signal late_room late_send revoke)
	add_library(${name} MODULE EXCLUDE_FROM_ALL ${name}.c)
	add_dependencies(test-programs ${name})
endforeach()
target_link_libraries(revoke ibverbs)
