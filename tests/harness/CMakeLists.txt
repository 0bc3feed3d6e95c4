add_library(start-sanitizer MODULE EXCLUDE_FROM_ALL start_sanitizer.c)
add_dependencies(test-programs start-sanitizer)
