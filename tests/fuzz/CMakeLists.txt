# libFuzzer targets. `make fuzzers` builds them, with clang, in a directory of their own.
if(NOT WEFT_SANITIZE MATCHES "fuzzer-no-link")
	return()
endif()

add_custom_target(fuzzers)

# Makes fuzz_`name`.c a fuzzer, together with the sources that follow.
function(weft_fuzzer name)
	add_executable(fuzz_${name} EXCLUDE_FROM_ALL fuzz_${name}.c ${ARGN})
	target_include_directories(fuzz_${name} PRIVATE ../unit)
	target_link_libraries(fuzz_${name} weft_engines cmocka -fsanitize=fuzzer)
	add_dependencies(fuzzers fuzz_${name})
endfunction()

weft_fuzzer(packet ../unit/support/transport_rig.c)
target_compile_definitions(fuzz_packet PRIVATE RIG_MEMORY=8192 RIG_DEPTH=8)
weft_fuzzer(mad ../unit/support/cm_network.c ../unit/support/subnet_rig.c)
weft_fuzzer(topology)
weft_fuzzer(profile)
weft_fuzzer(netlink ../unit/support/adapter_rig.c)
target_link_libraries(fuzz_netlink weft_daemon)
weft_fuzzer(fault ../unit/support/adapter_rig.c)
target_link_libraries(fuzz_fault weft_daemon)
# It takes the list of modules from the daemon's main.c, and its main() from libFuzzer.
set(daemon_main ${PROJECT_SOURCE_DIR}/src/daemon/main.c)
set_source_files_properties(${daemon_main} PROPERTIES COMPILE_DEFINITIONS main=daemon_main)
weft_fuzzer(control ${daemon_main})
target_link_libraries(fuzz_control weft_daemon)
