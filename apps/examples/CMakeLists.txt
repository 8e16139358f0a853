# A project of its own as well: cmake -S THIS_FOLDER -B build -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.25)
project(spiral LANGUAGES CXX)

if(NOT TARGET xlaunch::runtime)
  find_package(xlaunch REQUIRED)
endif()

add_executable(spiral spiral.cpp)
target_link_libraries(spiral PUBLIC xlaunch::runtime)
