# Builds for WEFT_ARCH against what make-sysroot has put in WEFT_SYSROOT, and nothing of this machine.
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES WEFT_ARCH WEFT_SYSROOT)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR ${WEFT_ARCH})
set(WEFT_TRIPLET ${WEFT_ARCH}-linux-gnu)
set(CMAKE_C_COMPILER ${WEFT_TRIPLET}-gcc)
set(CMAKE_SYSROOT ${WEFT_SYSROOT}/glibc)
set(WEFT_DEBIAN ${WEFT_SYSROOT}/debian)
set(WEFT_DEBIAN_LIB ${WEFT_DEBIAN}/usr/lib/${WEFT_TRIPLET})

# Debian's cross compilers prefer their own glibc to that of --sysroot, so each directory is named.
execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=include
	OUTPUT_VARIABLE compiler_headers OUTPUT_STRIP_TRAILING_WHITESPACE)
string(JOIN " -isystem " CMAKE_C_FLAGS_INIT "-Werror -B${CMAKE_SYSROOT}/usr/lib64 -nostdinc"
	${compiler_headers} ${WEFT_DEBIAN}/usr/include/${WEFT_TRIPLET} ${WEFT_DEBIAN}/usr/include
	${CMAKE_SYSROOT}/usr/include)
foreach(kind EXE SHARED MODULE)
	set(CMAKE_${kind}_LINKER_FLAGS_INIT "-L${CMAKE_SYSROOT}/usr/lib64 -L${WEFT_DEBIAN_LIB} \
-Wl,-rpath-link,${CMAKE_SYSROOT}/lib64:${WEFT_DEBIAN_LIB}")
endforeach()

set(ENV{PKG_CONFIG_PATH} "")
set(ENV{PKG_CONFIG_LIBDIR} ${WEFT_DEBIAN_LIB}/pkgconfig)
set(ENV{PKG_CONFIG_SYSROOT_DIR} ${WEFT_DEBIAN})
