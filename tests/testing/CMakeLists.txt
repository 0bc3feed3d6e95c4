add_executable(library_user EXCLUDE_FROM_ALL library_user.c)
target_link_libraries(library_user weft-test cmocka)
add_dependencies(test-programs library_user)
# The tests run a copy of the build tree.
set_target_properties(library_user PROPERTIES
	BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/../../lib)
