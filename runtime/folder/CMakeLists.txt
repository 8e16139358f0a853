xlaunch_layer(folder FOLDERS . PUBLIC xlaunch_job PRIVATE xlaunch_telemetry)
