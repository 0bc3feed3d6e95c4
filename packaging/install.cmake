# What `cmake --install` and CPack put in place. The parts find each other by relative paths.
install(TARGETS weft RUNTIME DESTINATION ${WEFT_BIN})
install(TARGETS weftd weft-warden RUNTIME DESTINATION ${WEFT_LIBEXEC})
install(FILES ${WEFT_SSH} DESTINATION ${WEFT_LIBEXEC}/bin)
install(TARGETS weft-preload LIBRARY DESTINATION ${WEFT_LIB})
install(FILES packaging/completion.bash DESTINATION share/bash-completion/completions RENAME weft)
install(FILES packaging/apparmor/weft DESTINATION share/weft/apparmor)
install(FILES README.md CHANGELOG.md DESTINATION share/doc/weft)
install(DIRECTORY docs examples DESTINATION share/doc/weft USE_SOURCE_PERMISSIONS
	PATTERN __pycache__ EXCLUDE PATTERN build EXCLUDE)

set(WEFT_FOR_MAN_PAGES $<TARGET_FILE:weft> CACHE STRING "A weft that runs on this machine")
install(CODE "execute_process(RESULT_VARIABLE failed COMMAND
	\"${PROJECT_SOURCE_DIR}/packaging/make-man-pages\" \"${WEFT_FOR_MAN_PAGES}\"
	\"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/share/man/man1\")
if(failed)
	message(FATAL_ERROR \"The man pages could not be made\")
endif()")

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The weft project")
set(CPACK_PACKAGE_DESCRIPTION
	"Runs unmodified RDMA programs with no adapter, root or kernel module, and makes\nhosts and links fail on command, as they do on hardware.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS libibverbs1)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "ibverbs-utils, infiniband-diags, perftest, rdmacm-utils")
file(GLOB CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_SOURCE_DIR}/packaging/debian/*)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_STRIP_FILES ON)
include(CPack)
