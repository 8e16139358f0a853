find_package(simdjson REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

xlaunch_layer(data FOLDERS . rows PUBLIC xlaunch_spec PRIVATE simdjson::simdjson PkgConfig::xxhash)
