xlaunch_layer(track COLD FOLDERS . PUBLIC xlaunch_hub xlaunch_folder xlaunch_telemetry)
xlaunch_embed(xlaunch_track track/wandb_helper.py.inc wandb_helper.py)
