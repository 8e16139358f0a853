xlaunch_layer(watch FOLDERS . report PUBLIC xlaunch_launcher xlaunch_telemetry)
