add_library(start-sanitizer MODULE EXCLUDE_FROM_ALL start_sanitizer.c)
target_link_options(start-sanitizer PRIVATE LINKER:-z,initfirst)
add_dependencies(test-programs start-sanitizer)

add_library(own-tmp MODULE EXCLUDE_FROM_ALL own_tmp.c)
target_compile_options(own-tmp PRIVATE -U_FORTIFY_SOURCE)
add_dependencies(test-programs own-tmp)
