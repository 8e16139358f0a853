add_subdirectory(prepare)
xlaunch_program(xlaunch xlaunch xlaunch_launcher)
