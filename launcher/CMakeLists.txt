# Only the header: the library is loaded when it is needed.
find_path(XLAUNCH_HWLOC_INCLUDE hwloc.h REQUIRED)

xlaunch_layer(launcher COLD
              FOLDERS os options supervisor monitor probe pace output rendezvous cluster memory host
              PUBLIC xlaunch_net xlaunch_resolve xlaunch_script xlaunch_telemetry
              PRIVATE Boost::headers ${CMAKE_DL_LIBS})
target_include_directories(xlaunch_launcher SYSTEM PRIVATE ${XLAUNCH_HWLOC_INCLUDE})

# The probe's Python source, as rows of a table. The launcher writes it out for each job.
file(GLOB_RECURSE probe_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/probe/python
     probe/python/*.py)
foreach(name ${probe_files})
  xlaunch_embed(xlaunch_launcher probe/${name}.inc probe/python/${name})
  string(APPEND probe_rows "{\"${name}\",\n#include \"probe/${name}.inc\"\n},\n")
endforeach()
file(CONFIGURE OUTPUT probe_source.inc CONTENT "${probe_rows}")

add_subdirectory(plan)
add_subdirectory(watch)
