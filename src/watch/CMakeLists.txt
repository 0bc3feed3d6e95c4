add_library(weft-watch SHARED host.c traps.c watch.c)
target_link_libraries(weft-watch PRIVATE rdmacm ibverbs ibumad)
set_target_properties(weft-watch PROPERTIES SOVERSION 0
	LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
configure_file(weft-watch.h ${CMAKE_BINARY_DIR}/include/weft-watch.h COPYONLY)
configure_file(weft-watch.pc.in ${CMAKE_BINARY_DIR}/lib/pkgconfig/weft-watch.pc @ONLY)

# `weft watch` runs this, so that `weft` itself needs no RDMA library.
add_executable(weft-watch-command command.c)
target_link_libraries(weft-watch-command weft-watch)
set_target_properties(weft-watch-command PROPERTIES OUTPUT_NAME weft-watch
	RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/${WEFT_LIBEXEC}
	BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/../../lib)

install(TARGETS weft-watch LIBRARY DESTINATION lib)
install(TARGETS weft-watch-command RUNTIME DESTINATION ${WEFT_LIBEXEC})
install(FILES weft-watch.h DESTINATION include)
install(FILES ${CMAKE_BINARY_DIR}/lib/pkgconfig/weft-watch.pc DESTINATION lib/pkgconfig)
