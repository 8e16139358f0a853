xlaunch_layer(gguf COLD FOLDERS . PUBLIC xlaunch_data)
xlaunch_optimize(elements.cpp)
