add_executable(spiral spiral.cpp)
target_link_libraries(spiral PUBLIC xlaunch::runtime)
xlaunch_use_torch(spiral)
