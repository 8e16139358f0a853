cmake_minimum_required(VERSION 3.25)
# The programs and every package take their version from this line.
project(xlaunch VERSION 0.1.0 LANGUAGES CXX)

option(XLAUNCH_RUNTIME "Build the training runtime, which needs LibTorch" ON)
option(XLAUNCH_CUDA "Train on NVIDIA GPUs, which needs nvcc and a LibTorch with CUDA" OFF)
option(XLAUNCH_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(XLAUNCH_UNITY "Compile the sources of a folder in batches, which is much quicker" ON)
set(XLAUNCH_SANITIZE "" CACHE STRING "address or thread, to build with that sanitizer")

include(scripts/cmake/settings.cmake)
include(scripts/cmake/sanitizers.cmake)

# Everything that a user runs; tests and examples are left to `all`.
add_custom_target(programs)

add_subdirectory(env)
add_subdirectory(runtime)
add_subdirectory(launcher)
add_subdirectory(apps)
if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(scripts/packaging)
endif()

if(XLAUNCH_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
