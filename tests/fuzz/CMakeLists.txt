# A target for each parser. As part of the ordinary build, each is a test that replays its seeds.
# scripts/fuzz configures this folder by itself, with libFuzzer and the parsers' sources alone.
cmake_minimum_required(VERSION 3.25)
set(root ${CMAKE_CURRENT_LIST_DIR}/../..)

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  project(xlaunch-fuzz LANGUAGES CXX)
  include(sanitized.cmake)
else()
  add_library(fuzz_driver OBJECT target.cpp replay.cpp)
  target_link_libraries(fuzz_driver PUBLIC xlaunch_test_support)
  add_library(fuzzed_text ALIAS xlaunch_data)
  add_library(fuzzed_files ALIAS xlaunch_job)
endif()

function(xlaunch_fuzzer name parsers)
  add_executable(fuzz-${name} ${name}.cpp)
  set_target_properties(fuzz-${name} PROPERTIES
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(fuzz-${name} PRIVATE fuzz_driver ${parsers})
  add_test(NAME "the ${name} fuzzer's seeds pass"
           COMMAND fuzz-${name} ${CMAKE_CURRENT_SOURCE_DIR}/seeds/${name})
endfunction()

xlaunch_fuzzer(template fuzzed_text)
xlaunch_fuzzer(tokenizer fuzzed_text)
xlaunch_fuzzer(safetensors fuzzed_files)
xlaunch_fuzzer(pickle fuzzed_files)
xlaunch_fuzzer(manifest fuzzed_files)
