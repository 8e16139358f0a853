xlaunch_layer(script COLD FOLDERS . PUBLIC xlaunch_job)
