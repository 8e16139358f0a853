add_subdirectory(ray)
xlaunch_program(xlaunch xlaunch xlaunch_launcher)

target_link_libraries(xlaunch PRIVATE xlaunch_plan xlaunch_report xlaunch_watch)
get_directory_property(torch_version DIRECTORY ${PROJECT_SOURCE_DIR}/runtime DEFINITION Torch_VERSION)
set_source_files_properties(xlaunch/installation.cpp PROPERTIES
                            COMPILE_DEFINITIONS XLAUNCH_TORCH_VERSION="${torch_version}")
xlaunch_embed(xlaunch completion/xlaunch.bash.inc xlaunch/completion/xlaunch.bash)
xlaunch_embed(xlaunch completion/xlaunch.zsh.inc xlaunch/completion/xlaunch.zsh)

if(XLAUNCH_RUNTIME)
  xlaunch_program(xlaunch-prepare prepare xlaunch_prepare)
  add_subdirectory(parquet)
  add_subdirectory(worker)
  add_subdirectory(examples)
  xlaunch_use_torch(spiral)
endif()
