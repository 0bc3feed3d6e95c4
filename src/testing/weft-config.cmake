# What find_package(weft) gives: the targets weft::weft, weft::test and weft::watch, and
# weft_add_test(). The manual's page is test-tools.md.

if(CMAKE_VERSION VERSION_LESS 3.18)
	set(weft_FOUND FALSE)
	set(weft_NOT_FOUND_MESSAGE "weft's package needs CMake 3.18 or later")
	return()
endif()

cmake_policy(PUSH)
cmake_policy(VERSION 3.18)

function(_weft_import_targets)
	# The real path, since this file may have been found through /lib, a link to /usr/lib.
	get_filename_component(here "${CMAKE_CURRENT_FUNCTION_LIST_DIR}" REALPATH)
	get_filename_component(prefix "${here}/../../.." ABSOLUTE)
	add_executable(weft::weft IMPORTED)
	set_target_properties(weft::weft PROPERTIES IMPORTED_LOCATION "${prefix}/bin/weft")
	foreach(name test watch)
		add_library(weft::${name} SHARED IMPORTED)
		set_target_properties(weft::${name} PROPERTIES
			IMPORTED_LOCATION "${prefix}/lib/libweft-${name}.so.0"
			INTERFACE_INCLUDE_DIRECTORIES "${prefix}/include")
	endforeach()
endfunction()

if(NOT TARGET weft::weft)
	_weft_import_targets()
endif()

# Adds `word` to the CMake code in `variable` as one argument. A list would drop an empty word, and
# split or join those with semicolons or brackets.
function(_weft_append_argument variable word)
	string(REGEX REPLACE "([\\\"$])" "\\\\\\1" word "${word}")
	set(${variable} "${${variable}} \"${word}\"" PARENT_SCOPE)
endfunction()

# weft_add_test(NAME name COMMAND program [argument...]
#               [OPTIONS option...] [FAULTS fault...] [WORKING_DIRECTORY directory])
function(weft_add_test)
	set(keywords NAME COMMAND OPTIONS FAULTS WORKING_DIRECTORY)
	foreach(keyword ${keywords})
		set(code_${keyword} "")
	endforeach()
	set(keyword "")
	set(index 0)
	while(index LESS ARGC)
		set(word "${ARGV${index}}")
		math(EXPR index "${index} + 1")
		if(word IN_LIST keywords)
			set(keyword ${word})
			continue()
		elseif(keyword STREQUAL "" OR
		       (keyword MATCHES "NAME|DIRECTORY" AND NOT code_${keyword} STREQUAL ""))
			message(FATAL_ERROR "weft_add_test: '${word}' belongs to none of ${keywords}")
		elseif(keyword STREQUAL "FAULTS")
			set(word "--fault=${word}")
		elseif(keyword STREQUAL "COMMAND" AND code_COMMAND STREQUAL "" AND TARGET "${word}")
			get_target_property(type "${word}" TYPE)
			if(type STREQUAL "EXECUTABLE")
				set(word "$<TARGET_FILE:${word}>")
			endif()
		endif()
		_weft_append_argument(code_${keyword} "${word}")
	endwhile()
	if(code_NAME STREQUAL "" OR code_COMMAND STREQUAL "")
		message(FATAL_ERROR "weft_add_test needs a NAME and a COMMAND")
	endif()
	if(NOT code_FAULTS STREQUAL "")
		string(APPEND code_FAULTS " --require-faults")
	endif()
	if(NOT code_WORKING_DIRECTORY STREQUAL "")
		string(PREPEND code_WORKING_DIRECTORY WORKING_DIRECTORY)
	endif()
	cmake_language(EVAL CODE "
		add_test(NAME ${code_NAME} ${code_WORKING_DIRECTORY}
			COMMAND weft::weft run --private --kill-on-exit --explain
				${code_OPTIONS} ${code_FAULTS} -- ${code_COMMAND})
		set_tests_properties(${code_NAME} PROPERTIES LABELS weft)")
endfunction()

cmake_policy(POP)
