cmake_minimum_required(VERSION 3.18)
project(weft VERSION 0.1.0 LANGUAGES C ASM
	DESCRIPTION "InfiniBand and RoCE network in user space")

set(WEFT_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")

if(NOT CMAKE_BUILD_TYPE)
	set(CMAKE_BUILD_TYPE RelWithDebInfo)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O2 -g")
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers
	-fdebug-prefix-map=${CMAKE_BINARY_DIR}=build)
add_link_options(-Wl,--as-needed)
include_directories(src)
if(WEFT_SANITIZE)
	add_compile_options(-fsanitize=${WEFT_SANITIZE} -fno-sanitize-recover=all
		-fno-omit-frame-pointer)
	add_link_options(-fsanitize=${WEFT_SANITIZE})
	# Our fences order memory between processes, which ThreadSanitizer does not see anyway.
	add_compile_options($<$<C_COMPILER_ID:GNU>:-Wno-tsan>)
endif()

find_package(PkgConfig REQUIRED)
pkg_check_modules(GLIB REQUIRED IMPORTED_TARGET glib-2.0>=2.66)
include(cmake/older_systems.cmake)

# The build tree has the layout of an installation: each part finds the others by relative paths.
set(WEFT_BIN bin)
set(WEFT_LIBEXEC libexec/weft)
set(WEFT_LIB lib/weft)

# Sets `out` to the sources below src/`directory`.
function(weft_sources out directory)
	file(GLOB_RECURSE sources CONFIGURE_DEPENDS
		${PROJECT_SOURCE_DIR}/src/${directory}/*.c ${PROJECT_SOURCE_DIR}/src/${directory}/*.S)
	set(${out} ${sources} PARENT_SCOPE)
endfunction()

# Makes src/`directory` the library weft_`directory`, which needs the libraries that follow.
function(weft_library directory)
	weft_sources(sources ${directory})
	add_library(weft_${directory} STATIC ${sources})
	target_link_libraries(weft_${directory} PUBLIC ${ARGN})
endfunction()

weft_library(base PkgConfig::GLIB)
weft_library(proto deflate)
weft_library(ipc weft_proto)
weft_library(transport weft_ipc)
weft_library(cm weft_base weft_proto PkgConfig::GLIB)
weft_library(subnet weft_base weft_proto PkgConfig::GLIB ibmad)
weft_library(proc weft_base weft_ipc PkgConfig::GLIB)
weft_library(profile PkgConfig::GLIB)
add_library(weft_engines INTERFACE)
target_link_libraries(weft_engines INTERFACE weft_profile weft_subnet weft_cm weft_transport m)

# A digest of the sources, in a file of its own so that a change costs a link and no compilation.
file(GLOB_RECURSE product_sources CONFIGURE_DEPENDS src/*.[chS])
add_custom_command(OUTPUT build_id.c
	COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR}/src -DVERSION=${PROJECT_VERSION}
		-DOUTPUT=build_id.c -P ${PROJECT_SOURCE_DIR}/cmake/build_id.cmake
	DEPENDS ${product_sources} cmake/build_id.cmake)
add_library(weft_build_id STATIC build_id.c)

# The daemon without its main(), which the unit tests and a fuzzer link too.
weft_sources(sources daemon)
list(FILTER sources EXCLUDE REGEX /daemon/main.c$)
add_library(weft_daemon OBJECT ${sources})
target_link_libraries(weft_daemon weft_engines weft_proc weft_build_id jansson ev mnl pcap)
add_executable(weftd src/daemon/main.c)
target_link_libraries(weftd weft_daemon)
set_target_properties(weftd PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${WEFT_LIBEXEC})

weft_sources(sources warden)
add_executable(weft-warden ${sources})
target_link_libraries(weft-warden weft_proc weft_ipc weft_build_id)
set_target_properties(weft-warden PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${WEFT_LIBEXEC})

weft_sources(sources cli)
add_executable(weft ${sources})
target_link_libraries(weft weft_engines weft_proc weft_build_id jansson ncursesw dw elf iberty cap-ng)
set_target_properties(weft PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${WEFT_BIN})
# Under this name it stands in for ssh; see src/cli/ssh.h.
set(WEFT_SSH ${CMAKE_BINARY_DIR}/${WEFT_LIBEXEC}/bin/ssh)
file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/${WEFT_LIBEXEC}/bin)
file(CREATE_LINK ../../../${WEFT_BIN}/weft ${WEFT_SSH} SYMBOLIC)

weft_sources(sources preload)
add_library(weft-preload SHARED ${sources})
target_compile_options(weft-preload PRIVATE -U_FORTIFY_SOURCE -ftls-model=initial-exec)
target_link_libraries(weft-preload weft_base weft_ipc weft_build_id)
# dlsym.c reads the GNU hash table, and runs before a lazy binding could.
target_link_options(weft-preload PRIVATE -Wl,--hash-style=gnu -Wl,-z,now -Wl,-Bsymbolic-functions)
if(NOT WEFT_SANITIZE)
	target_link_options(weft-preload PRIVATE -Wl,-z,defs)
endif()
set_target_properties(weft-preload PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${WEFT_LIB})

add_library(rdma_core INTERFACE)
target_link_libraries(rdma_core INTERFACE ibverbs rdmacm ibumad m)

# `test-programs` builds what only the tests and benchmarks need.
add_custom_target(test-programs)

# Makes each C file of `directory` a program, linked with its support/ and the libraries that follow.
function(weft_programs directory)
	string(REPLACE / _ prefix ${directory})
	file(GLOB support CONFIGURE_DEPENDS ${directory}/support/*.c)
	if(support)
		add_library(${prefix}_support STATIC EXCLUDE_FROM_ALL ${support})
		target_include_directories(${prefix}_support PUBLIC ${directory})
		target_link_libraries(${prefix}_support PUBLIC ${ARGN})
		set(support ${prefix}_support)
	endif()
	file(GLOB sources CONFIGURE_DEPENDS ${directory}/*.c)
	foreach(source ${sources})
		get_filename_component(name ${source} NAME_WE)
		add_executable(${prefix}_${name} EXCLUDE_FROM_ALL ${source})
		target_link_libraries(${prefix}_${name} ${support} ${ARGN})
		set_target_properties(${prefix}_${name} PROPERTIES
			OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${directory})
		add_dependencies(test-programs ${prefix}_${name})
	endforeach()
endfunction()

weft_programs(tests/unit weft_engines cmocka pcap)
target_compile_definitions(tests_unit_test_frame PRIVATE TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
target_sources(tests_unit_test_history PRIVATE src/sockets/history.c)
file(GLOB adapter_tests CONFIGURE_DEPENDS tests/unit/test_adapter_*.c)
foreach(source ${adapter_tests} tests/unit/test_mailboxes.c tests/unit/test_ucma.c)
	get_filename_component(test ${source} NAME_WE)
	target_link_libraries(tests_unit_${test} weft_daemon)
endforeach()
target_link_options(tests_unit_test_ucma PRIVATE
	LINKER:--wrap=adapter_qp_has_unpolled_entries,--wrap=scheduling_is_starved
	LINKER:--wrap=device_file_wake,--wrap=device_file_set_ready)
weft_programs(tests/programs rdma_core cmocka)
# An optimiser would merge the lines at which its bugs show.
target_compile_options(tests_programs_planted PRIVATE -O0 -U_FORTIFY_SOURCE -fno-sanitize=all)
weft_programs(examples rdma_core)
weft_programs(bench/programs rdma_core)

# Directories with other needs describe themselves.
file(GLOB_RECURSE lists CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
	bench/CMakeLists.txt examples/CMakeLists.txt src/CMakeLists.txt tests/CMakeLists.txt)
# This one is a user's project, which the tests build against an installation.
list(REMOVE_ITEM lists examples/echo/CMakeLists.txt)
foreach(list ${lists})
	get_filename_component(directory ${list} DIRECTORY)
	add_subdirectory(${directory})
endforeach()

include(packaging/install.cmake)
if(WEFT_SYSROOT)
	include(packaging/dist/bundle.cmake)
endif()
