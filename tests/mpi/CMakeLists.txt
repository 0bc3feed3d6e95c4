# Only the tests need MPI, so a machine without it can still build weft.
function(weft_mpi_programs name module)
	pkg_check_modules(${name} QUIET IMPORTED_TARGET ${module})
	if(NOT ${name}_FOUND)
		return()
	endif()
	foreach(program collectives idle)
		add_executable(${name}_${program} EXCLUDE_FROM_ALL ${program}.c)
		target_link_libraries(${name}_${program} PkgConfig::${name})
		set_target_properties(${name}_${program} PROPERTIES
			OUTPUT_NAME ${program} RUNTIME_OUTPUT_DIRECTORY ${name})
		add_dependencies(test-programs ${name}_${program})
	endforeach()
endfunction()

weft_mpi_programs(openmpi ompi-c)
weft_mpi_programs(mpich mpich)
