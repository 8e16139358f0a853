if(NOT XLAUNCH_RUNTIME)
  return()
endif()

xlaunch_program(xlaunch-prepare . xlaunch_data xlaunch_hub)
foreach(part train held_out)
  xlaunch_embed(xlaunch-prepare quickstart/${part}.inc
                ${PROJECT_SOURCE_DIR}/configs/quickstart/${part}.jsonl)
endforeach()
