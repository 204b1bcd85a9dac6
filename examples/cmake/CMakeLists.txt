cmake_minimum_required(VERSION 3.16)
project(notes C)

add_library(parser parser.c)

option(FUZZ "Build the fuzz targets; needs kraken-cc as the compiler" OFF)
if(FUZZ)
  target_compile_options(parser PUBLIC -g -O1 -fsanitize=address)
  add_executable(fuzz_parser harness.c)
  target_link_libraries(fuzz_parser PRIVATE parser)
  target_link_options(fuzz_parser PRIVATE -fsanitize=fuzzer,address)

  enable_testing()
  add_test(NAME regressions COMMAND kraken repro ${CMAKE_SOURCE_DIR}/regressions --target $<TARGET_FILE:fuzz_parser>)
endif()
