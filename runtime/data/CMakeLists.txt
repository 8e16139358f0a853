find_package(simdjson REQUIRED)
find_package(BZip2 REQUIRED)
pkg_check_modules(data_libraries REQUIRED IMPORTED_TARGET
                  libutf8proc oniguruma zlib libzstd liblz4)

xlaunch_layer(data FOLDERS ../text ../text/jinja ../text/tokenizer files rows examples chat encoding
              PUBLIC xlaunch_job
              PRIVATE Boost::headers simdjson::simdjson BZip2::BZip2 PkgConfig::data_libraries)
xlaunch_optimize(../text/tokenizer/bpe.cpp ../text/tokenizer/word_patterns.cpp examples/encoder.cpp)
