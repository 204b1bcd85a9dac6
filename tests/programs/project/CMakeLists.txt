cmake_minimum_required(VERSION 3.13)
project(example C CXX)

add_library(consumer SHARED library.c)
target_link_options(consumer PRIVATE -Wl,--no-undefined)

add_executable(target harness.cc)
target_link_libraries(target consumer)
target_link_options(target PRIVATE -fsanitize=fuzzer)
