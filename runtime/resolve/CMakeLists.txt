xlaunch_layer(resolve FOLDERS . PUBLIC xlaunch_folder)
