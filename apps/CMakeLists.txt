add_subdirectory(prepare)
xlaunch_program(xlaunch xlaunch xlaunch_launcher)

find_package(CLI11 REQUIRED)
target_link_libraries(xlaunch PRIVATE xlaunch_plan CLI11::CLI11)

if(XLAUNCH_RUNTIME)
  add_subdirectory(worker)
  add_subdirectory(examples)
endif()
