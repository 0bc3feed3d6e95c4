# Ordinary socket programs: they know nothing of RDMA.
file(GLOB scenarios CONFIGURE_DEPENDS scenario*.c)
add_executable(socket_scenarios EXCLUDE_FROM_ALL ${scenarios} common.c)
add_executable(socket_random EXCLUDE_FROM_ALL random.c common.c)
set_target_properties(socket_scenarios socket_random PROPERTIES
	RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests/programs)
add_dependencies(test-programs socket_scenarios socket_random)

add_library(revoke MODULE EXCLUDE_FROM_ALL revoke.c)
target_link_libraries(revoke ibverbs)
add_dependencies(test-programs revoke)

add_library(late_send MODULE EXCLUDE_FROM_ALL late_send.c)
add_dependencies(test-programs late_send)

add_library(late_room MODULE EXCLUDE_FROM_ALL late_room.c)
add_dependencies(test-programs late_room)
