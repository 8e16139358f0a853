# What `cmake --install` and the wheel hold; docs/install.md lists it. The target `installed` builds
# just that.
add_custom_target(installed)
add_dependencies(installed programs)

set(completion ${PROJECT_SOURCE_DIR}/apps/xlaunch/completion)
if(SKBUILD)
  set(share ${SKBUILD_DATA_DIR}/share)
else()
  set(share share)
endif()
install(FILES ${completion}/xlaunch.bash DESTINATION ${share}/bash-completion/completions
        RENAME xlaunch)
install(FILES ${completion}/xlaunch.zsh DESTINATION ${share}/zsh/site-functions RENAME _xlaunch)

# Declared in every build, so that the linters know how it is compiled.
add_library(xlaunch_fmt OBJECT EXCLUDE_FROM_ALL wheel/fmt_library.cpp)
target_link_libraries(xlaunch_fmt PRIVATE xlaunch_env)
if(SKBUILD)
  include(wheel/wheel.cmake)
  return()
endif()

# The programs find each other in the folder where they really are. They are copied as they were
# built: for a target with an install rule, CMake pads the build's own RPATH with empty entries,
# which make the loader search the current folder.
set(programs libexec/xlaunch)
get_target_property(names programs MANUALLY_ADDED_DEPENDENCIES)
if(python_package IN_LIST names)
  list(REMOVE_ITEM names python_package)
  install(DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/python DESTINATION ${programs}
          USE_SOURCE_PERMISSIONS PATTERN __pycache__ EXCLUDE)
endif()
foreach(name ${names})
  install(PROGRAMS $<TARGET_FILE:${name}> DESTINATION ${programs})
endforeach()
install(DIRECTORY ${PROJECT_SOURCE_DIR}/apps/ray/xlaunch_ray DESTINATION ${programs}
        PATTERN __pycache__ EXCLUDE)
file(CREATE_LINK ../${programs}/xlaunch ${CMAKE_CURRENT_BINARY_DIR}/xlaunch SYMBOLIC)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/xlaunch DESTINATION bin)

install(DIRECTORY ${PROJECT_SOURCE_DIR}/configs DESTINATION share/xlaunch
        PATTERN Containerfile* EXCLUDE)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs DESTINATION share/xlaunch)
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/LICENSE NOTICES.txt
        DESTINATION share/xlaunch)

if(XLAUNCH_RUNTIME)
  include(cmake/library.cmake)
endif()
