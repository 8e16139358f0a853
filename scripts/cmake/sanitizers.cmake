# XLAUNCH_SANITIZE=address|thread, for scripts/sanitize. Every program writes its reports to
# findings/ in the build folder, because a test may expect it to fail or may clear its environment.

# Declared in every build, so that the linters know how it is compiled.
add_library(xlaunch_sanitizer_options OBJECT EXCLUDE_FROM_ALL
            ${PROJECT_SOURCE_DIR}/tests/sanitizers/options.cpp)
target_compile_definitions(xlaunch_sanitizer_options PRIVATE
                           XLAUNCH_FINDINGS="${PROJECT_BINARY_DIR}/findings")

if(NOT XLAUNCH_SANITIZE)
  return()
elseif(XLAUNCH_SANITIZE STREQUAL address)
  set(sanitizer -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  # As two shared libraries, the second would ignore log_path.
  add_link_options(-static-libasan -static-libubsan)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
elseif(XLAUNCH_SANITIZE STREQUAL thread)
  set(sanitizer -fsanitize=thread -Wno-tsan)
  add_link_options(-static-libtsan)
  # The sanitizer's vfork() is a fork, whose child cannot report that its program did not start.
  add_compile_definitions(vfork=__vfork)
  # These start no threads but OpenMP's, which the sanitizer cannot follow.
  set(unwatched xlaunch_hub xlaunch_kernels_cpu xlaunch_plan xlaunch_report)
else()
  message(FATAL_ERROR "XLAUNCH_SANITIZE=${XLAUNCH_SANITIZE}; use address or thread")
endif()

list(JOIN unwatched "$<SEMICOLON>" unwatched)
foreach(option -O1 -fno-omit-frame-pointer ${sanitizer})
  add_compile_options("$<$<NOT:$<IN_LIST:$<TARGET_PROPERTY:NAME>,${unwatched}>>:${option}>")
endforeach()
add_link_options(${sanitizer})

set(is_program $<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>)
link_libraries($<${is_program}:$<TARGET_OBJECTS:xlaunch_sanitizer_options>>)
