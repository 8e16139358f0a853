find_package(yaml-cpp REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

xlaunch_layer(job FOLDERS ../formats settings model model/families adapter plan
              PUBLIC xlaunch_env PRIVATE yaml-cpp::yaml-cpp PkgConfig::xxhash)
