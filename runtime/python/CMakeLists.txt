# The Python package `xlaunch`, in bin/python, with the kit from which it gets its engine.
#
# The engine must be compiled against the user's own PyTorch. So the kit has its sources, and all
# that they need beside PyTorch as one library, the core. A build with LibTorch adds the finished
# engine, for a PyTorch that has the very same LibTorch.

set(package ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/python/xlaunch)
set(kit ${package}/_kit)

# The engine may be compiled by an older GCC, so the core brings a C++ library of its own.
add_library(xlaunch_core SHARED $<TARGET_OBJECTS:xlaunch_fmt>)
foreach(layer env job families script kernels_cpu)
  target_sources(xlaunch_core PRIVATE $<TARGET_OBJECTS:xlaunch_${layer}>)
endforeach()
find_package(hwy REQUIRED)
target_link_libraries(xlaunch_core PRIVATE hwy::hwy Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(xlaunch_core PRIVATE -static-libstdc++ -s LINKER:--exclude-libs,ALL
                                         LINKER:-Bsymbolic)
set_target_properties(xlaunch_core PROPERTIES LINKER_LANGUAGE CXX LIBRARY_OUTPUT_DIRECTORY ${kit})
if(SKBUILD)
  find_library(XLAUNCH_YAML_ARCHIVE libyaml-cpp.a REQUIRED)
  target_link_libraries(xlaunch_core PRIVATE ${XLAUNCH_YAML_ARCHIVE})
else()
  find_package(yaml-cpp REQUIRED)
  target_link_libraries(xlaunch_core PRIVATE yaml-cpp::yaml-cpp)
endif()

set(folders kernels kernels/dispatch kernels/twin blocks blocks/experts blocks/gemma4 blocks/long_rows blocks/prefixes comm engine python)
list(TRANSFORM folders PREPEND ${PROJECT_SOURCE_DIR}/runtime/)
xlaunch_sources(sources ${folders})
list(FILTER sources EXCLUDE REGEX "/(network|first_transfer|stop_vote|stream_clock)\\.cpp$")
foreach(source agent/tensor_memory data/examples/prefix_tree gpu/absent kernels/cpu/pool/threads
               learner/arithmetic train/courses/token_join ../env/machine/cuda)
  cmake_path(SET source NORMALIZE ${PROJECT_SOURCE_DIR}/runtime/${source}.cpp)
  list(APPEND sources ${source})
endforeach()
file(GLOB_RECURSE headers ${PROJECT_SOURCE_DIR}/env/*.h ${PROJECT_SOURCE_DIR}/runtime/*.h)
file(GLOB_RECURSE modules CONFIGURE_DEPENDS xlaunch/*.py xlaunch/py.typed)
find_path(XLAUNCH_FMT_INCLUDE fmt/format.h REQUIRED)
find_path(XLAUNCH_JSON_INCLUDE nlohmann/json.hpp REQUIRED)

set(libraries xlaunch_core)
if(XLAUNCH_RUNTIME)
  xlaunch_sources(own_sources .)
  add_library(xlaunch_script_engine MODULE ${own_sources} $<TARGET_OBJECTS:xlaunch_blocks>
                                           $<TARGET_OBJECTS:xlaunch_families>)
  target_link_libraries(xlaunch_script_engine PUBLIC xlaunch_train xlaunch_script)
  target_link_options(xlaunch_script_engine PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic)
  set_target_properties(xlaunch_script_engine PROPERTIES OUTPUT_NAME xlaunch_engine
                                                         LIBRARY_OUTPUT_DIRECTORY ${kit})
  xlaunch_batches(xlaunch_script_engine .)
  set_source_files_properties(binding.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                                                     SKIP_PRECOMPILE_HEADERS ON
                                                     COMPILE_OPTIONS $<$<CONFIG:RelWithDebInfo>:-O0>)
  xlaunch_use_torch(xlaunch_script_engine)
  list(APPEND libraries xlaunch_script_engine)
  find_library(XLAUNCH_LIBRARY_torch_cpu torch_cpu REQUIRED)
  file(SIZE ${XLAUNCH_LIBRARY_torch_cpu} torch_bytes)
endif()

add_custom_command(OUTPUT ${kit}/kit.json
                   COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DPACKAGE=${package}
                           "-DSOURCES=${sources}" -DFMT=${XLAUNCH_FMT_INCLUDE}
                           -DJSON=${XLAUNCH_JSON_INCLUDE} -DTORCH_VERSION=${Torch_VERSION}
                           -DTORCH_BYTES=${torch_bytes} -P ${PROJECT_SOURCE_DIR}/scripts/cmake/kit.cmake
                   DEPENDS ${sources} ${headers} ${modules} ${PROJECT_SOURCE_DIR}/scripts/cmake/kit.cmake
                   COMMENT "Gathering the Python package" VERBATIM)
add_custom_target(python_package ALL DEPENDS ${kit}/kit.json ${libraries})
add_dependencies(programs python_package)
