add_library(idle-qps MODULE EXCLUDE_FROM_ALL idle_qps.c)
target_link_libraries(idle-qps ibverbs)
add_dependencies(test-programs idle-qps)
