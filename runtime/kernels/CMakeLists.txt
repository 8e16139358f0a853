xlaunch_layer(kernels FOLDERS . twin PUBLIC xlaunch_env)
xlaunch_use_torch(xlaunch_kernels)
