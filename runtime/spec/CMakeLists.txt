find_package(yaml-cpp REQUIRED)

xlaunch_layer(spec FOLDERS . PUBLIC xlaunch_env PRIVATE yaml-cpp::yaml-cpp)
