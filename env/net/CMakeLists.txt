xlaunch_layer(net FOLDERS . PUBLIC xlaunch_env PRIVATE Boost::headers)
