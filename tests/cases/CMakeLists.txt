# As a user's would, it links none of xlaunch.
add_library(plugin MODULE plugin.cpp)
target_include_directories(plugin PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/runtime/include)
target_link_libraries(plugin PRIVATE xlaunch_torch)
target_compile_options(plugin PRIVATE -O0)
set_target_properties(plugin PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
