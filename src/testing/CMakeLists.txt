# The tools for users' tests. Each is in the build tree where an installation has it.
add_library(weft-test SHARED weft-test.c)
set_target_properties(weft-test PROPERTIES SOVERSION 0
	LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
install(TARGETS weft-test LIBRARY DESTINATION lib)

# Installs `source` as `path`, and puts it in the build tree too. The rest goes to configure_file().
function(weft_provide source path)
	get_filename_component(directory ${path} DIRECTORY)
	configure_file(${source} ${CMAKE_BINARY_DIR}/${path} ${ARGN})
	install(FILES ${CMAKE_BINARY_DIR}/${path} DESTINATION ${directory})
endfunction()

weft_provide(weft-test.h include/weft-test.h COPYONLY)
weft_provide(weft-test.pc.in lib/pkgconfig/weft-test.pc @ONLY)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(version.cmake COMPATIBILITY SameMajorVersion)
weft_provide(${CMAKE_CURRENT_BINARY_DIR}/version.cmake lib/cmake/weft/weft-config-version.cmake
	COPYONLY)
weft_provide(weft-config.cmake lib/cmake/weft/weft-config.cmake COPYONLY)

file(GLOB plugin CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
	pytest_weft/*.py pytest_weft/py.typed)
foreach(file ${plugin})
	weft_provide(${file} lib/python3/dist-packages/${file} COPYONLY)
endforeach()
