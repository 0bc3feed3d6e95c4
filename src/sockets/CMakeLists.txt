file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(weft-sockets SHARED ${sources})
target_compile_options(weft-sockets PRIVATE -U_FORTIFY_SOURCE -ftls-model=initial-exec)
target_link_libraries(weft-sockets weft_base weft-watch rdmacm ibverbs)
target_link_options(weft-sockets PRIVATE -Wl,-z,now)
set_target_properties(weft-sockets PROPERTIES
	LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/${WEFT_LIB}
	BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/..)
install(TARGETS weft-sockets LIBRARY DESTINATION ${WEFT_LIB})
