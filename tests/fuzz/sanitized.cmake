# The parsers under AddressSanitizer and UndefinedBehaviorSanitizer, without LibTorch.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(simdjson REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(libraries REQUIRED IMPORTED_TARGET libutf8proc libxxhash oniguruma)

set(sanitizers address,undefined,float-cast-overflow)
add_compile_options(-O1 -gline-tables-only -fno-omit-frame-pointer -ffunction-sections
                    -fsanitize=fuzzer-no-link,${sanitizers} -fno-sanitize-recover=all)
add_compile_definitions(_GLIBCXX_ASSERTIONS XLAUNCH_VERSION="fuzz")
add_link_options(-fsanitize=fuzzer,${sanitizers} LINKER:--gc-sections)
include_directories(${root})
link_libraries(fmt::fmt nlohmann_json::nlohmann_json simdjson::simdjson PkgConfig::libraries)

# fuzzed_library(name pattern...), with patterns from the repository's root and without .cpp.
function(fuzzed_library name)
  list(TRANSFORM ARGN REPLACE "^.+$" "${root}/\\0.cpp" OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  add_library(${name} STATIC ${sources})
endfunction()

fuzzed_library(fuzzed_env env/base/* tests/support/scratch)
fuzzed_library(fuzzed_text runtime/text/* runtime/text/jinja/* runtime/text/tokenizer/*
               runtime/data/examples/encoder)
fuzzed_library(fuzzed_files runtime/formats/*)
target_link_libraries(fuzzed_text fuzzed_env)
target_link_libraries(fuzzed_files fuzzed_env)

add_library(fuzz_driver OBJECT target.cpp)
target_link_libraries(fuzz_driver fuzzed_env)
