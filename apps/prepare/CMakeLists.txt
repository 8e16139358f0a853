if(NOT XLAUNCH_RUNTIME)
  return()
endif()

xlaunch_program(xlaunch-prepare . xlaunch_data)
