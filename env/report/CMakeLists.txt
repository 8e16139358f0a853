xlaunch_layer(report FOLDERS . PUBLIC xlaunch_env PRIVATE ${CMAKE_DL_LIBS})
