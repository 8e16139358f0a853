xlaunch_layer(prepare FOLDERS . data
              PUBLIC xlaunch_rewards xlaunch_hub xlaunch_gguf xlaunch_track xlaunch_folder)
foreach(part train held_out)
  xlaunch_embed(xlaunch_prepare quickstart/${part}.inc
                ${PROJECT_SOURCE_DIR}/configs/quickstart/${part}.jsonl)
endforeach()
