if(NOT XLAUNCH_RUNTIME)
  return()
endif()

# The quick start's data is part of the program, as string literals to include.
foreach(part train held_out)
  set(source ${PROJECT_SOURCE_DIR}/configs/quickstart/${part}.jsonl)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  file(READ ${source} rows)
  file(CONFIGURE OUTPUT quickstart/${part}.inc CONTENT "R\"rows(@rows@)rows\"\n" @ONLY)
endforeach()

xlaunch_program(xlaunch-prepare . xlaunch_data xlaunch_hub)
target_include_directories(xlaunch-prepare PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
