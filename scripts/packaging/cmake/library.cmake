# libxlaunch.so and its CMake package. Being shared, it asks nothing of a user's project but LibTorch.

set(public_objects $<TARGET_OBJECTS:xlaunch_agent> $<TARGET_OBJECTS:xlaunch_train>)
add_library(xlaunch_library SHARED
            "$<FILTER:${public_objects},INCLUDE,/(agent|engine)\\.cpp\\.o$>")
target_link_libraries(xlaunch_library PRIVATE xlaunch_train)
target_link_options(xlaunch_library PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,defs)
# Before 1.0, a minor version may change the layout of the public types.
set_target_properties(xlaunch_library PROPERTIES
                      OUTPUT_NAME xlaunch SUFFIX .so.${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
                      LINKER_LANGUAGE CXX BUILD_RPATH $ORIGIN/../${programs}/libraries/lib)
add_dependencies(installed xlaunch_library)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(xlaunchConfigVersion.cmake COMPATIBILITY SameMinorVersion)
get_directory_property(torch_version DIRECTORY ${PROJECT_SOURCE_DIR}/runtime DEFINITION Torch_VERSION)
string(REGEX MATCH "^[0-9]+\\.[0-9]+" torch_series "${torch_version}")
configure_file(cmake/xlaunchConfig.cmake.in xlaunchConfig.cmake @ONLY)

install(PROGRAMS $<TARGET_FILE:xlaunch_library> DESTINATION lib)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/runtime/include/xlaunch DESTINATION include)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/xlaunchConfig.cmake
              ${CMAKE_CURRENT_BINARY_DIR}/xlaunchConfigVersion.cmake DESTINATION lib/cmake/xlaunch)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/apps/examples DESTINATION share/xlaunch)
