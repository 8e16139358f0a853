# cmake -DFILE=... -DRPATH=... -P set_rpath.cmake. The new path must not be longer than the old.
file(RPATH_SET FILE "${FILE}" NEW_RPATH "${RPATH}")
