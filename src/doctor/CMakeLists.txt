# `weft doctor` runs this, so that `weft` itself needs no RDMA library.
add_executable(weft-doctor traffic.c)
target_link_libraries(weft-doctor ibverbs)
set_target_properties(weft-doctor PROPERTIES
	RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/${WEFT_LIBEXEC})
install(TARGETS weft-doctor RUNTIME DESTINATION ${WEFT_LIBEXEC})
