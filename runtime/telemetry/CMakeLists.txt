xlaunch_layer(telemetry FOLDERS . PUBLIC xlaunch_env PRIVATE Boost::headers)
