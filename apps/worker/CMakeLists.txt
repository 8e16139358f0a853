xlaunch_program(xlaunch-worker . xlaunch_train)
xlaunch_use_torch(xlaunch-worker)
