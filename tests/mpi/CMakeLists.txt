# Only the tests need MPI, so a machine without it can still build weft.
pkg_check_modules(OPEN_MPI QUIET IMPORTED_TARGET ompi-c)
if(OPEN_MPI_FOUND)
	add_executable(mpi_collectives EXCLUDE_FROM_ALL collectives.c)
	target_link_libraries(mpi_collectives PkgConfig::OPEN_MPI)
	set_target_properties(mpi_collectives PROPERTIES OUTPUT_NAME collectives)
	add_dependencies(test-programs mpi_collectives)
endif()
