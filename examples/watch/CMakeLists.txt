add_executable(watch_peer EXCLUDE_FROM_ALL watch_peer.c)
target_include_directories(watch_peer PRIVATE ${CMAKE_BINARY_DIR}/include)
target_link_libraries(watch_peer weft-watch)
add_dependencies(test-programs watch_peer)
