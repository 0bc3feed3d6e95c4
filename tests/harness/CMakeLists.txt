add_library(start-sanitizer MODULE EXCLUDE_FROM_ALL start_sanitizer.c)
target_link_options(start-sanitizer PRIVATE LINKER:-z,initfirst)
add_dependencies(test-programs start-sanitizer)
