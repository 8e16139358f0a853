find_package(simdjson REQUIRED)
pkg_check_modules(data_libraries REQUIRED IMPORTED_TARGET libutf8proc libxxhash oniguruma)

xlaunch_layer(data FOLDERS . jinja rows tokenizer
              PUBLIC xlaunch_spec
              PRIVATE simdjson::simdjson PkgConfig::data_libraries)
