cmake_minimum_required(VERSION 3.20)
project(echo C CXX)

add_library(echo_rdma STATIC echo.c)
target_link_libraries(echo_rdma rdmacm ibverbs)
foreach(program server client)
	add_executable(${program} ${program}.c)
	target_link_libraries(${program} echo_rdma)
endforeach()

enable_testing()
find_package(weft REQUIRED)

weft_add_test(NAME failover
	COMMAND ${PROJECT_SOURCE_DIR}/with-servers ./client h2 h3
	OPTIONS --fast-timeouts --require-traffic
	FAULTS "power-off h2 after=SEND:4 to=h2 lost")

add_executable(test_cmocka test_cmocka.c)
target_link_libraries(test_cmocka echo_rdma weft::test cmocka)
weft_add_test(NAME cmocka COMMAND test_cmocka OPTIONS --fast-timeouts)

find_package(GTest REQUIRED)
add_executable(test_gtest test_gtest.cc)
target_link_libraries(test_gtest echo_rdma weft::test GTest::gtest_main)
weft_add_test(NAME gtest COMMAND test_gtest OPTIONS --require-faults)
