# Compiler settings, and the functions that declare layers, programs and test binaries.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo)
  # Most code only decides what the kernels do. xlaunch_optimize marks the code that computes.
  set(CMAKE_CXX_FLAGS_RELWITHDEBINFO "-O1 -g1 -DNDEBUG")
  set(CMAKE_CUDA_FLAGS_RELWITHDEBINFO "-O2 -DNDEBUG")
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>")
# In a unity batch, GCC takes every source for a header, in which this would be a hazard.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
# GCC collects its garbage from 128 MiB on, which takes a twentieth of its time here.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=786432>)
# RPATH rather than RUNPATH, so that a module's LD_LIBRARY_PATH cannot swap in another LibTorch.
add_link_options(LINKER:--as-needed LINKER:--disable-new-dtags)

find_program(XLAUNCH_CCACHE ccache)
if(XLAUNCH_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER
      env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
      ${XLAUNCH_CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()

find_package(Boost 1.91 REQUIRED CONFIG)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

# Sets `result` to the sources that lie directly in the given folders.
function(xlaunch_sources result)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

# Compiles the target's sources in unity batches: several of one folder as a single source, so that
# the templates they share are compiled once. An edit recompiles its batch, hence the small size.
function(xlaunch_batches target)
  set(most_in_batch 10)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${XLAUNCH_UNITY} UNITY_BUILD_MODE GROUP
                                             UNITY_BUILD_RELOCATABLE ON)
  foreach(folder ${ARGN})
    xlaunch_sources(sources ${folder})
    list(LENGTH sources count)
    math(EXPR batches "(${count} + ${most_in_batch} - 1) / ${most_in_batch}")
    cmake_path(ABSOLUTE_PATH folder NORMALIZE)
    file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${folder})
    set(index 0)
    foreach(source ${sources})
      math(EXPR batch "${index} * ${batches} / ${count} + 1")
      string(MAKE_C_IDENTIFIER ${name}_${batch} group)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
      math(EXPR index "${index} + 1")
    endforeach()
  endforeach()
endfunction()

# xlaunch_header(name HEADERS ... LIBRARIES ...): precompiles headers for xlaunch_use_header.
function(xlaunch_header name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "HEADERS;LIBRARIES")
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/empty.cpp CONTENT "")
  add_library(xlaunch_${name}_header OBJECT ${PROJECT_BINARY_DIR}/empty.cpp)
  target_link_libraries(xlaunch_${name}_header PRIVATE ${arg_LIBRARIES})
  target_include_directories(xlaunch_${name}_header PRIVATE ${PROJECT_SOURCE_DIR})
  target_precompile_headers(xlaunch_${name}_header PRIVATE ${arg_HEADERS})
endfunction()

# The target's sources must keep the common flags, or the compiler cannot use the header.
function(xlaunch_use_header target name)
  target_compile_options(${target} PRIVATE -fPIC)
  set_target_properties(${target} PROPERTIES PRECOMPILE_HEADERS_REUSE_FROM xlaunch_${name}_header)
endfunction()

# For sources whose own loops take the time. Each is compiled alone, and without the precompiled
# headers, whose flags differ.
function(xlaunch_optimize)
  set_source_files_properties(${ARGN} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:RelWithDebInfo,MinSizeRel>:-O2>
                              SKIP_PRECOMPILE_HEADERS ON SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

# xlaunch_layer(name [COLD] FOLDERS ... PUBLIC ... PRIVATE ...): the static library xlaunch_<name>.
# A COLD layer has no loop over tokens or tensors, and is compiled at -Og, which is quicker.
function(xlaunch_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "COLD" "" "FOLDERS;PUBLIC;PRIVATE")
  xlaunch_sources(sources ${arg_FOLDERS})
  add_library(xlaunch_${name} STATIC ${sources})
  target_include_directories(xlaunch_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(xlaunch_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  xlaunch_batches(xlaunch_${name} ${arg_FOLDERS})
  xlaunch_use_header(xlaunch_${name} common)
  if(arg_COLD)
    # At that level GCC sees uninitialised values in its own library.
    target_compile_options(xlaunch_${name} PRIVATE $<$<CONFIG:RelWithDebInfo>:-Og>
                           $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  endif()
endfunction()

# Links every object of `library` into each program that uses `layer`. The linker would drop those
# that only register themselves, since nothing refers to them.
function(xlaunch_link_whole layer library)
  set(is_program $<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>)
  target_link_libraries(${layer} INTERFACE $<${is_program}:$<TARGET_OBJECTS:${library}>>)
endfunction()

# xlaunch_program(name FOLDER library...): bin/<name>.
function(xlaunch_program name folder)
  xlaunch_sources(sources ${folder})
  add_executable(${name} ${sources})
  target_link_libraries(${name} PUBLIC ${ARGN})
  xlaunch_batches(${name} ${folder})
  xlaunch_use_header(${name} common)
  add_dependencies(programs ${name})
endfunction()

# Lets the target's sources include the text of `file` as `name`, a string literal.
function(xlaunch_embed target name file)
  cmake_path(ABSOLUTE_PATH file)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  file(CONFIGURE OUTPUT ${name} CONTENT "R\"text(@text@)text\"\n" @ONLY)
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()
