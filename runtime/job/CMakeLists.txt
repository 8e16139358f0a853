find_package(CLI11 REQUIRED)
find_package(yaml-cpp REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

xlaunch_layer(job FOLDERS ../formats settings import model model/families adapter plan
              PUBLIC xlaunch_env PRIVATE CLI11::CLI11 yaml-cpp::yaml-cpp PkgConfig::xxhash)
# CLI11 is slow to compile, so no other source shares a batch with it.
set_source_files_properties(settings/command_line.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
