add_executable(settings-page settings_page.cpp)
target_link_libraries(settings-page PRIVATE xlaunch_plan)
target_compile_options(settings-page PRIVATE -O0)
set_target_properties(settings-page PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
