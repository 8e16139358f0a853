xlaunch_layer(store FOLDERS . PUBLIC xlaunch_net)
