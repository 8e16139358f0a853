find_package(yaml-cpp REQUIRED)

xlaunch_layer(launcher FOLDERS . config process PUBLIC xlaunch_env PRIVATE yaml-cpp::yaml-cpp)
