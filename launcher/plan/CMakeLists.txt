xlaunch_layer(plan FOLDERS . PUBLIC xlaunch_launcher xlaunch_spec xlaunch_folder)
