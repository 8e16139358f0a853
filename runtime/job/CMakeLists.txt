find_package(yaml-cpp REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

xlaunch_layer(job FOLDERS ../formats settings model adapter plan
              PUBLIC xlaunch_env PRIVATE yaml-cpp::yaml-cpp PkgConfig::xxhash)
xlaunch_layer(families FOLDERS model/families PUBLIC xlaunch_env)
target_link_libraries(xlaunch_job INTERFACE xlaunch_families)
xlaunch_link_whole(xlaunch_job xlaunch_families)
