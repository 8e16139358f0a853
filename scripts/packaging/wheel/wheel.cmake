# The wheel's launcher, which may need nothing but the C library. It is linked from the same objects
# as any other: the archives come first, and so the shared libraries are dropped as not needed.

add_executable(xlaunch-static $<TARGET_OBJECTS:xlaunch> $<TARGET_OBJECTS:xlaunch_fmt>)
get_target_property(layers xlaunch LINK_LIBRARIES)
list(FILTER layers INCLUDE REGEX ^xlaunch_)
target_link_libraries(xlaunch-static PRIVATE
                      $<LINK_LIBRARY:WHOLE_ARCHIVE,${XLAUNCH_YAML_ARCHIVE}> ${layers})
target_link_options(xlaunch-static PRIVATE -static-libstdc++ -static-libgcc -s LINKER:--gc-sections)

# conda-forge's compiler adds an RPATH to its own folder.
find_program(XLAUNCH_PATCHELF patchelf REQUIRED)
add_custom_command(TARGET xlaunch-static POST_BUILD
                   COMMAND ${XLAUNCH_PATCHELF} --remove-rpath $<TARGET_FILE:xlaunch-static>)
add_dependencies(installed xlaunch-static)

install(PROGRAMS $<TARGET_FILE:xlaunch-static> DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME xlaunch)
# auditwheel adds the one library that the kit's core needs, Highway.
install(DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/python/xlaunch DESTINATION ${SKBUILD_PLATLIB_DIR}
        USE_SOURCE_PERMISSIONS PATTERN __pycache__ EXCLUDE)
# Not among the environment's packages, since another Python may be the one that has Ray.
install(DIRECTORY ${PROJECT_SOURCE_DIR}/apps/ray/xlaunch_ray
        DESTINATION ${SKBUILD_DATA_DIR}/share/xlaunch PATTERN __pycache__ EXCLUDE)
