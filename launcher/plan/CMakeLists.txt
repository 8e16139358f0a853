xlaunch_layer(plan FOLDERS . PUBLIC xlaunch_launcher xlaunch_resolve)
