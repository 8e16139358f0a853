xlaunch_layer(folder FOLDERS . PUBLIC xlaunch_spec PRIVATE xlaunch_telemetry)
