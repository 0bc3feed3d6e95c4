# What makes a build with toolchain.cmake independent of the user's libraries, and packs it.
set(bundled ${WEFT_LIB}/bundled)

# RPATH, unlike RUNPATH, also serves the libraries' own needs, and goes before LD_LIBRARY_PATH.
foreach(program weft weftd weft-warden)
	get_target_property(directory ${program} RUNTIME_OUTPUT_DIRECTORY)
	file(RELATIVE_PATH relative /${directory} /${bundled})
	set_target_properties(${program} PROPERTIES
		BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/${relative})
	target_link_options(${program} PRIVATE LINKER:--disable-new-dtags)
	list(APPEND programs $<TARGET_FILE:${program}>)
endforeach()

# Debian's shared libpcap needs D-Bus and, through that, a newer glibc, so the static one is linked.
# weft only writes files with it. These two functions are for capturing live from D-Bus.
add_library(pcap INTERFACE)
target_link_libraries(pcap INTERFACE -l:libpcap.a)
target_link_options(pcap INTERFACE LINKER:--defsym=dbus_create=0,--defsym=dbus_findalldevs=0)

# The test programs also call verbs that are newer than the sysroot's libibverbs.
target_link_options(rdma_core INTERFACE LINKER:--unresolved-symbols=ignore-all)

# Debian 11's libdw loads libdebuginfod when it starts, and with it curl and thirty more libraries.
# weft asks no server for debug information, so an empty library takes its place.
add_custom_command(OUTPUT licences
	COMMAND ${CMAKE_CURRENT_LIST_DIR}/gather-libraries ${WEFT_DEBIAN} ${bundled} licences
		${programs}
	COMMAND ${CMAKE_C_COMPILER} -shared -nostdlib -x c /dev/null -o ${bundled}/libdebuginfod.so.1
	DEPENDS weft weftd weft-warden ${CMAKE_CURRENT_LIST_DIR}/gather-libraries)
add_custom_target(bundle ALL DEPENDS licences)
install(DIRECTORY ${CMAKE_BINARY_DIR}/${bundled} DESTINATION ${WEFT_LIB})
install(DIRECTORY ${CMAKE_BINARY_DIR}/licences DESTINATION share/doc/weft)

set(name weft-${PROJECT_VERSION}-${WEFT_ARCH})
add_custom_target(tarball
	COMMAND rm -rf ${name}
	COMMAND ${CMAKE_COMMAND} --install . --prefix ${name} >/dev/null
	COMMAND tar -czf ${name}.tar.gz --sort=name --owner=0 --group=0 --mode=go=u-w ${name}
	COMMAND echo ${CMAKE_BINARY_DIR}/${name}.tar.gz
	USES_TERMINAL)
