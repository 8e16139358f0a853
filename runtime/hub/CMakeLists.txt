find_package(CURL 7.87 REQUIRED)
find_package(OpenSSL REQUIRED)

xlaunch_layer(hub FOLDERS . PUBLIC xlaunch_env PRIVATE CURL::libcurl OpenSSL::Crypto)
