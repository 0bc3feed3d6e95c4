# The sources are written for Debian 12's libraries. For older ones, this brings in src/base/shims.
include(CheckCSourceCompiles)
include(CheckIncludeFile)
set(shims ${PROJECT_SOURCE_DIR}/src/base/shims)

check_include_file(sys/pidfd.h WEFT_GLIBC_2_36)
if(NOT WEFT_GLIBC_2_36)
	add_compile_options(-idirafter${shims} $<$<COMPILE_LANGUAGE:C>:-include${shims}/shims.h>)
	# Before 2.34, these are not part of libc.
	link_libraries(pthread dl rt)
endif()

if(GLIB_VERSION VERSION_LESS 2.70)
	include_directories(${shims}/glib)
endif()

check_c_source_compiles("#include <rdma/rdma_netlink.h>
	int main(void) { return RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK; }" WEFT_LINUX_5_13)
if(NOT WEFT_LINUX_5_13)
	include_directories(${shims}/netlink)
endif()

# Defines VERBS_LACK_`name` unless libibverbs' header knows `expression`.
function(weft_check_verbs name expression)
	check_c_source_compiles("#include <infiniband/verbs.h>
		int main(void) { return sizeof(${expression}); }" WEFT_VERBS_${name})
	if(NOT WEFT_VERBS_${name})
		add_compile_definitions(VERBS_LACK_${name})
	endif()
endfunction()

weft_check_verbs(ATOMIC_WRITE "((struct ibv_qp_ex *)0)->wr_atomic_write")
if(NOT WEFT_VERBS_ATOMIC_WRITE)
	include_directories(${shims}/verbs)
	weft_check_verbs(DM_HANDLE "((struct ibv_dm *)0)->handle")
	weft_check_verbs(FORK_STATUS IBV_FORK_UNNEEDED)
	weft_check_verbs(PORT_COUNT_EX "((struct ibv_device_attr_ex *)0)->phys_port_cnt_ex")
endif()
