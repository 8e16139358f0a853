find_package(Boost 1.88 REQUIRED CONFIG)

xlaunch_layer(telemetry FOLDERS . PUBLIC xlaunch_env PRIVATE Boost::headers)
